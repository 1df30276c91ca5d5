//! `oncegate.toml` in the gate's directory, with overrides from the environment.

mod api;
mod run;
mod service;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use oncegate_core::arguments::DEPTH_MAX;
use oncegate_core::{MAIN_LAYER, Risk};
use serde::Deserialize;

pub use api::Api;
pub use run::Run;
pub use service::{
    Identity, Login, McpFeature, Server, Telemetry, Upstream, Webhook, WebhookEvent, WebhookFormat,
    Workload,
};

use crate::base::files::read_text;
use crate::base::{Error, Result};

pub(crate) const FILE_NAME: &str = "oncegate.toml";
/// A file that only a backup has in its directory.
pub(crate) const BACKUP_MARK: &str = "backup.txt";
const SECTIONS: &str = "lifetimes limits ledger signing policy approval audit cache server identity telemetry auto_freeze run";
/// Each holds tables by name.
const NAMED_SECTIONS: [&str; 4] = ["webhooks", "upstreams", "apis", "layers"];
const RISKS: [&str; 7] = [
    "synchronous_commit",
    "fsync",
    "maxmemory-policy",
    "appendonly",
    "appendfsync",
    "no-appendfsync-on-rewrite",
    "hidden-settings",
];
const MIB: usize = 1 << 20;

/// Declares a section, with each setting's default beside it.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

use section;

/// A setting that must not reach a log.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "String")]
pub struct Sensitive(zeroize::Zeroizing<String>);

impl Sensitive {
    /// The text.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Sensitive {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl std::fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[secret]")
    }
}

section! {
    /// All of a gate's settings. An unknown one is an error.
    Settings {
        /// `[lifetimes]`
        lifetimes: Lifetimes = Lifetimes::default(),
        /// `[limits]`
        limits: Limits = Limits::default(),
        /// `[ledger]`
        ledger: Ledger = Ledger::default(),
        /// `[signing]`
        signing: Signing = Signing::default(),
        /// `[policy]`
        policy: Policy = Policy::default(),
        /// `[layers.NAME]`
        layers: BTreeMap<String, Layer> = BTreeMap::new(),
        /// `[audit]`
        audit: Audit = Audit::default(),
        /// `[cache]`
        cache: Cache = Cache::default(),
        /// `[approval]`
        approval: Approval = Approval::default(),
        /// `[auto_freeze]`
        auto_freeze: AutoFreeze = AutoFreeze::default(),
        /// `[telemetry]`
        telemetry: Telemetry = Telemetry::default(),
        /// `[run]`
        run: Run = Run::default(),
        /// `[server]`
        server: Server = Server::default(),
        /// `[identity]`
        identity: Identity = Identity::default(),
        /// `[webhooks.NAME]`
        webhooks: BTreeMap<String, Webhook> = BTreeMap::new(),
        /// `[upstreams.NAME]`
        upstreams: BTreeMap<String, Upstream> = BTreeMap::new(),
        /// `[apis.NAME]`
        apis: BTreeMap<String, Api> = BTreeMap::new(),
    }
}

section! {
    /// How long things last.
    Lifetimes {
        /// A request's wait for a person.
        approval_seconds: u32 = 24 * 3600,
        /// An approval's wait for collection.
        collection_seconds: u32 = 15 * 60,
        /// A token's life: the default and the maximum.
        token_seconds: u32 = 120,
        /// How long a rejection answers for the same call.
        rejection_seconds: u32 = 15 * 60,
        /// How long an ended intent is kept, and so can be settled.
        retention_seconds: u32 = 7 * 24 * 3600,
        /// How long a task lives past its last use, and how long a standing task keeps a fact.
        task_seconds: u32 = 8 * 3600,
        /// An invitation's wait for its person.
        invitation_seconds: u32 = 3 * 24 * 3600,
        /// How long a browser stays signed in. Each answer needs the passkey again.
        session_seconds: u32 = 7 * 24 * 3600,
    }
}

section! {
    /// Past any of these comes a quick refusal that names it.
    Limits {
        /// A call's arguments, before and after canonicalization.
        arguments_bytes: usize = MIB,
        /// How deeply they may nest.
        arguments_depth: usize = 64,
        /// A policy's configuration.
        config_bytes: usize = 8 * MIB,
        /// A policy's module.
        module_bytes: usize = 64 * MIB,
        /// A module's memory.
        guest_memory_bytes: usize = 128 * MIB,
        /// A module's work for one decision; about one unit for each instruction.
        guest_fuel: u64 = 4_000_000_000,
        /// One agent's requests for one user that wait for a person.
        pending_per_agent: usize = 256,
    }
}

section! {
    /// Where the state is.
    Ledger {
        /// `sqlite:` and a path, which starts from the gate's directory, or else a URL that starts
        /// with `postgres://`, `redis://` or `rediss://`.
        url: Sensitive = String::from("sqlite:ledger.sqlite").into(),
        /// The wait for another process's commit, after which the answer is `UNAVAILABLE`.
        lock_timeout_ms: u64 = 5000,
        /// The wait for one answer of a database server. A call waits at most twice.
        network_timeout_ms: u64 = 900,
        /// Use a database server whose settings could lose a commit, and so revive a token.
        accept_risk: bool = false,
        /// The same for only these of its settings, or `hidden-settings` for any that it does not show.
        accepted_risks: Vec<String> = Vec::new(),
        /// A PEM file with the roots for its certificate, instead of the system's.
        root_certificate: Option<PathBuf> = None,
    }
}

section! {
    /// How tokens are made.
    Signing {
        /// The `aud` claim.
        audience: String = "oncegate".into(),
        /// A PEM private key, which starts from the gate's directory.
        key_file: PathBuf = "keys/signing.key".into(),
        /// Or else the key itself, which belongs in the environment.
        key: Option<Sensitive> = None,
        /// Or else a Vault server, in which the key stays.
        vault_url: Option<String> = None,
        /// The transit engine's mount, and the key's name.
        vault_key: String = "transit/oncegate".into(),
        /// A token that may read that key and sign with it.
        vault_token: Option<Sensitive> = None,
        /// Or else a file that holds one.
        vault_token_file: Option<PathBuf> = None,
        /// What `keys/secret.key` would hold, for a replica that has no such file.
        secret: Option<Sensitive> = None,
    }
}

section! {
    /// Which policies may load.
    Policy {
        /// Public keys. If there are any, only a pack that one of them signed is loaded.
        publishers: Vec<String> = Vec::new(),
    }
}

section! {
    /// Where one layer of the policy comes from.
    Layer {
        /// Public keys. If there are any, they take the place of `policy.publishers` for this layer.
        publishers: Vec<String> = Vec::new(),
        /// A file that a server activates as this layer whenever it changes.
        watch_policy: Option<PathBuf> = None,
        /// Its module, if not the built-in one.
        watch_module: Option<PathBuf> = None,
    }
}

section! {
    /// How people approve.
    Approval {
        /// From this risk upward, only a passkey approves. `low` covers every tool.
        passkeys_from: Option<Risk> = None,
        /// Announce new requests on the desktop of the account that serves the pages.
        desktop_notice: bool = false,
    }
}

section! {
    /// What is recorded.
    Audit {
        /// Keep the text of calls that never reached canonical form, unless their tool has secret
        /// fields. A secret sent to a misspelt tool is then stored.
        raw_arguments: bool = false,
        /// How often a server signs a checkpoint, if the log has grown.
        checkpoint_seconds: u32 = 60,
        /// A server archives the records that are this old.
        archive_after_seconds: Option<u32> = None,
        /// To this folder or `s3://` URL, unless the ledger already has an archive.
        archive_to: Option<String> = None,
        /// How often it does so.
        archive_every_seconds: u32 = 3600,
    }
}

section! {
    /// When an agent is frozen with no operator. Zero is never.
    AutoFreeze {
        /// So many tokens that were shown with another call.
        mismatches: u16 = 0,
        /// So many refused calls, mismatches included.
        refusals: u16 = 0,
        /// Within this time.
        window_seconds: u32 = 60,
    }
}

section! {
    /// Where compiled modules are kept.
    Cache {
        /// It holds native code, so nobody else may write there. By default `oncegate` in the
        /// account's cache folder or, where it has no private one, `cache` in the gate's directory.
        dir: Option<PathBuf> = None,
    }
}

impl Limits {
    /// The largest pack: a module in base64, and a configuration with its fixtures.
    pub fn pack_bytes(&self) -> usize {
        (self.module_bytes / 3).saturating_add(self.config_bytes).saturating_mul(4)
    }
}

impl Settings {
    /// Reads the settings file in `dir`, if there is one, and then the environment.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let text =
            if path.exists() { read_text(&path, MIB, "a settings file")? } else { String::new() };
        let settings = Self::parse(&path.display().to_string(), &text)?;
        // A backup's settings name no ledger, and a variable that was set for the live gate must not
        // stand in for one.
        let own = Ledger::default().url;
        let names_no_ledger = || {
            let table = toml::from_str::<toml::Table>(&text).unwrap_or_default();
            table.get("ledger").and_then(|ledger| ledger.get("url")).is_none()
        };
        if settings.ledger.url.reveal() != own.reveal()
            && [BACKUP_MARK, "ledger.sqlite"].iter().any(|file| dir.join(file).exists())
            && names_no_ledger()
        {
            return Err(Error::Invalid(format!(
                "{} has a ledger of its own, as a backup does, and ONCEGATE_LEDGER_URL names another; \
                 unset that or, if the gate has moved, set `ledger.url` in {FILE_NAME}",
                dir.display()
            )));
        }
        Ok(settings)
    }

    /// The defaults, with the overrides in the environment.
    pub fn from_environment() -> Result<Self> {
        Self::parse(FILE_NAME, "")
    }

    /// `ONCEGATE_LIMITS_ARGUMENTS_BYTES` overrides `arguments_bytes` in `[limits]`.
    fn parse(file: &str, text: &str) -> Result<Self> {
        // The line itself is not shown, since it may hold a secret.
        let in_file = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            Error::Invalid(format!("{file}:{line}: {}", without_values(error.message())))
        };
        let mut settings: Self = toml::from_str(text).map_err(in_file)?;
        let mut table: toml::Table = toml::from_str(text).map_err(in_file)?;

        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let setting = name.strip_prefix("ONCEGATE_").unwrap_or_default().to_lowercase();
            let Some((path, key)) = place_of(&setting, &table) else { continue };
            let mut with = |value: toml::Value| {
                let section = path.iter().try_fold(&mut table, |table, name| {
                    table.entry(name).or_insert_with(|| toml::Table::new().into()).as_table_mut()
                });
                section.map(|section| section.insert(key.into(), value));
                Self::deserialize(table.clone())
            };
            // Text needs no quotes in the environment, even where it looks like a number.
            settings = (with(value.as_ref().into()))
                .or_else(|as_text| value.parse().map_or(Err(as_text), &mut with))
                .map_err(|error| {
                    Error::Invalid(format!("{name}: {}", without_values(error.message())))
                })?;
        }
        Ok(settings)
    }

    /// Each layer that has a watched file, the main one first, with that file and its module's.
    pub fn watched_layers(&self) -> Vec<(&str, &Path, Option<&Path>)> {
        let main = (MAIN_LAYER, &self.server.watch_policy, &self.server.watch_module);
        let others = self
            .layers
            .iter()
            .map(|(name, own)| (name.as_str(), &own.watch_policy, &own.watch_module));
        let all = [main].into_iter().chain(others);
        let mut watched = Vec::from_iter(all.filter_map(|(name, policy, module)| {
            Some((name, policy.as_deref()?, module.as_deref()))
        }));
        watched.sort_by_key(|(name, ..)| *name != MAIN_LAYER);
        watched
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { lifetimes, limits, .. } = self;
        let lives =
            [lifetimes.approval_seconds, lifetimes.collection_seconds, lifetimes.token_seconds];
        let fault = if lives.contains(&0) {
            "a request, an approval and a token must each live at least a second (`[lifetimes]`)"
                .into()
        } else if !(1..=DEPTH_MAX).contains(&limits.arguments_depth) {
            format!("`limits.arguments_depth` must be from 1 to {DEPTH_MAX}")
        } else if self.signing.key.is_some() && self.signing.vault_url.is_some() {
            "set only one of `signing.key` and `signing.vault_url`".into()
        } else if let Some(risk) =
            self.ledger.accepted_risks.iter().find(|risk| !RISKS.contains(&risk.as_str()))
        {
            format!("`{risk:.64}` in `ledger.accepted_risks` is none of {}", RISKS.join(", "))
        } else if self.auto_freeze.mismatches.max(self.auto_freeze.refusals) > 1000
            || self.auto_freeze.window_seconds == 0
        {
            "`[auto_freeze]` counts to at most 1000, in a window of at least a second".into()
        } else if self.ledger.network_timeout_ms < 10 {
            "`ledger.network_timeout_ms` must be at least 10".into()
        } else if self.server.watch_policy.is_some()
            && self.layers.get(MAIN_LAYER).is_some_and(|main| main.watch_policy.is_some())
        {
            "set only one of `server.watch_policy` and `layers.main.watch_policy`".into()
        } else if limits.guest_memory_bytes as u64 > 1 << 32 {
            "`limits.guest_memory_bytes` can be at most 4 GiB".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(fault))
    }
}

/// The table and the key that a variable's lower-case name, after `ONCEGATE_`, stands for.
fn place_of<'s>(setting: &'s str, file: &toml::Table) -> Option<(Vec<String>, &'s str)> {
    let within =
        |section: &'static str| Some((section, setting.strip_prefix(section)?.strip_prefix('_')?));
    if let Some((section, key)) = SECTIONS.split(' ').find_map(within) {
        return Some((vec![section.into()], key));
    }
    let (section, rest) = NAMED_SECTIONS.into_iter().find_map(within)?;
    let names =
        file.get(section).and_then(toml::Value::as_table).into_iter().flat_map(|t| t.keys());
    let in_file = names.filter_map(|name| {
        let key = rest.strip_prefix(&name.to_lowercase().replace('-', "_"))?.strip_prefix('_')?;
        Some((name.as_str(), key))
    });
    let (name, key) = in_file.max_by_key(|(name, _)| name.len()).or(rest.split_once('_'))?;
    Some((vec![section.into(), name.into()], key))
}

/// A message of serde's without the string that it quotes, which may be a secret in the wrong place.
pub fn without_values(message: &str) -> String {
    match (message.split_once(" \""), message.rsplit_once('"')) {
        (Some((before, _)), Some((_, after))) => [before, after].concat(),
        _ => message.into(),
    }
}
