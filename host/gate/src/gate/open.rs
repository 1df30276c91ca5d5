//! Making and opening a gate's directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use oncegate_ledger::{Activation, AutoFreeze, Direction, IfAbsent, Ledger, Options};
use tempfile::TempDir;

use super::{Gate, Shared};
use crate::base::private::{
    create_private_dir, hide_contents_from_git, hide_from_git, write_private,
};
use crate::base::{Clock, Error, Result};
use crate::keys::{Algorithm, KeySource, Signer, Tokens};
use crate::model::Actor;
use crate::policy::{Checker, PolicySource};
use crate::settings::{self, Settings};

/// What a gate is made of, besides its directory.
pub(crate) struct Parts {
    pub(crate) settings: Settings,
    pub(crate) checker: Checker,
    pub(crate) clock: Arc<dyn Clock>,
    /// Instead of the key that the settings name.
    pub(crate) signer: Option<Arc<dyn Signer>>,
    /// The kind of key that a new gate gets.
    pub(crate) algorithm: Algorithm,
}

impl Parts {
    pub(crate) fn open(self, dir: &Path) -> Result<Gate> {
        let ledger = open_ledger(dir, &self.settings, self.clock.clone(), IfAbsent::Fail)?;
        self.assemble(dir, ledger, None)
    }

    /// The `layers` have been admitted.
    pub(crate) fn create_temporary(mut self, layers: &[PolicySource]) -> Result<Gate> {
        let dir = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        // Whatever the environment says, this gate must not touch a real one's ledger or keys.
        (self.settings.ledger, self.settings.signing) = Default::default();
        let path = dir.path().to_owned();
        self.create(&path, layers, Some(dir))
    }

    /// The `layers` have been admitted.
    pub(crate) fn create(
        self,
        dir: &Path,
        layers: &[PolicySource],
        temporary: Option<TempDir>,
    ) -> Result<Gate> {
        let policy = self.checker.load_layers(layers)?;
        let exists = format!(
            "there already is a gate in {}; `oncegate policy push` changes its policy",
            dir.display()
        );
        create_private_dir(dir)?;
        // A folder that is already in use may be a whole project.
        if dir.read_dir().is_ok_and(|mut files| files.next().is_none()) {
            hide_contents_from_git(dir)?;
        }
        let ledger = open_ledger(dir, &self.settings, self.clock.clone(), IfAbsent::Create)?;
        // In this order, since another process may be making the gate in one commit.
        let has_records = ledger.read(|txn| txn.next_seq())? > 1;
        if ledger.read(|txn| Ok(txn.head().active.is_some()))? {
            return Err(Error::Conflict(exists));
        }
        if has_records {
            let message =
                "this ledger is an incomplete copy; empty it, and copy or restore it again";
            return Err(Error::Invalid(message.into()));
        }
        for suffix in ["", "-wal", "-shm"] {
            if let Some(ledger) = sqlite_path(dir, &self.settings) {
                hide_from_git(Path::new(&format!("{}{suffix}", ledger.display())))?;
            }
        }
        let first_settings = first_settings(&self.settings);
        write_private(&dir.join(settings::FILE_NAME), first_settings.as_bytes(), false)?;
        let keys = self.key_source(dir);
        keys.create(self.algorithm)?;
        // A signer that cannot be reached must not leave half a gate behind.
        keys.signer()?;

        let (check, now) = (keys.secret()?.check(), self.clock.now());
        let first = Activation {
            from: None,
            stack: policy.stack.clone(),
            layer: layers.first().map(|first| first.layer.clone()).unwrap_or_default(),
            direction: Direction::Forwards { replaces: None },
            continuity: Default::default(),
        };
        let layers = layers.to_vec();
        ledger.commit(move |txn| {
            if txn.head().active.is_some() {
                return Err(oncegate_ledger::Error::Conflict(exists.clone()));
            }
            txn.claim(check)?;
            let actor = Actor::default();
            for layer in &layers {
                txn.push(&layer.to_stored(now), Some(&layer.module), &layer.config, actor.name())?;
            }
            txn.activate(&first, actor.name(), now)
        })?;
        self.assemble(dir, ledger, temporary)
    }

    fn assemble(self, dir: &Path, ledger: Ledger, temporary: Option<TempDir>) -> Result<Gate> {
        let head = ledger.read(|txn| Ok(txn.head().clone()))?;
        let active = head.active.ok_or_else(|| Error::NoGate(dir.into()))?;
        let keys = self.key_source(dir);
        let (secret, signer) = (keys.secret()?, keys.signer()?);
        ledger.read(|txn| txn.claim(secret.check()))?;
        ledger.upgrade()?;
        let shared = Shared {
            settings: self.settings,
            dir: std::path::absolute(dir.join(".")).map_err(Error::file(dir))?,
            clock: self.clock,
            ledger,
            checker: self.checker,
            likely_active: active.into(),
            fuel_used: Default::default(),
            observer: Default::default(),
            tokens: Tokens::new(&head.deployment, keys, signer.clone()),
            secret,
            last_segment: Default::default(),
            _temporary: temporary,
        };
        let gate = Gate { shared: Arc::new(shared), actor: Actor::default() };
        gate.publish(signer.verifying_key())?;
        Ok(gate)
    }

    fn key_source(&self, dir: &Path) -> KeySource {
        let settings = self.settings.signing.clone();
        KeySource { dir: dir.into(), settings, own: self.signer.clone() }
    }
}

pub(crate) fn sqlite_path(dir: &Path, settings: &Settings) -> Option<PathBuf> {
    let path = settings.ledger.url.reveal().strip_prefix("sqlite:")?;
    Some(dir.join(path.strip_prefix("//").unwrap_or(path)))
}

pub(crate) fn open_ledger(
    dir: &Path,
    settings: &Settings,
    clock: Arc<dyn Clock>,
    if_absent: IfAbsent,
) -> Result<Ledger> {
    let options = Options {
        clock: Arc::new(move || clock.now()),
        approval_seconds: settings.lifetimes.approval_seconds,
        collection_seconds: settings.lifetimes.collection_seconds,
        rejection_seconds: settings.lifetimes.rejection_seconds,
        retention_seconds: settings.lifetimes.retention_seconds,
        fact_seconds: settings.lifetimes.task_seconds,
        pending_per_agent: settings.limits.pending_per_agent,
        lock_timeout: Duration::from_millis(settings.ledger.lock_timeout_ms),
        network_timeout: Duration::from_millis(settings.ledger.network_timeout_ms),
        accept_risk: settings.ledger.accept_risk,
        accepted_risks: settings.ledger.accepted_risks.clone(),
        root_certificate: settings.ledger.root_certificate.as_ref().map(|path| dir.join(path)),
        auto_freeze: AutoFreeze {
            mismatches: settings.auto_freeze.mismatches,
            refusals: settings.auto_freeze.refusals,
            window_seconds: settings.auto_freeze.window_seconds,
        },
    };
    let opened = match sqlite_path(dir, settings) {
        Some(path) => {
            if if_absent == IfAbsent::Create {
                write_private(&path, b"", false)?;
            }
            Ledger::open_sqlite(&path, options, if_absent)
        }
        None => Ledger::connect(settings.ledger.url.reveal(), options, if_absent),
    };
    match opened {
        Err(oncegate_ledger::Error::Absent) => {
            let url = || without_password(settings.ledger.url.reveal()).into();
            Err(Error::NoGate(sqlite_path(dir, settings).unwrap_or_else(url)))
        }
        opened => Ok(opened?),
    }
}

/// Holds only what the next `open` could not do without.
fn first_settings(settings: &Settings) -> String {
    let (mut url, mut remark) = (settings.ledger.url.reveal().to_owned(), "");
    // The rest is kept, so that a start without the variable fails instead of making a second gate.
    if std::env::var("ONCEGATE_LEDGER_URL").is_ok_and(|given| given == url)
        && without_password(&url) != url
    {
        url = without_password(&url);
        remark = "# The password is left out. ONCEGATE_LEDGER_URL has the whole URL.\n";
    }
    let url = serde_json::Value::from(url);
    format!(
        "# This gate's settings. What is left out has its default.\n\n[ledger]\n{remark}url = {url}\n"
    )
}

/// A database's URL without the parts of its login and query that can hold a password. URL
/// parsers are of no use here, since Postgres also takes a list of hosts.
fn without_password(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| *scheme != "sqlite")
    else {
        return url.into();
    };
    let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    // The last `@` may be a part of a password in the query, and then nothing is safe to keep.
    let is_in_query = login.contains('?');
    let place = if is_in_query { "" } else { place };
    let (place, query) = place.split_once('?').unwrap_or((place, ""));
    let user = login.split([':', '?']).next().unwrap_or_default();
    let user = if user.is_empty() || is_in_query { String::new() } else { format!("{user}@") };
    let is_harmless = |pair: &&str| {
        ["sslmode=", "sslrootcert=", "options="].iter().any(|name| pair.starts_with(name))
    };
    let query = query.split('&').filter(is_harmless).collect::<Vec<_>>().join("&");
    format!("{scheme}://{user}{place}{}{query}", if query.is_empty() { "" } else { "?" })
}
