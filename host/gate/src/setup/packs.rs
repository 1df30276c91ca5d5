//! Making packs, and letting policies in. Both run a pack's fixtures through a gate.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::files::{read_key, read_text};
use crate::base::private::write_secret;
use crate::base::{Error, Result};
use crate::fixture;
use crate::gate::{Admin, require_not_later};
use crate::keys::note::NoteKey;
use crate::model::view::Pushed;
use crate::policy::pack::{self, Fixture, require_trusted};
use crate::policy::{Checker, PolicySource};
use crate::settings::Settings;

/// A key with which someone signs packs.
pub struct Publisher(NoteKey);

impl Publisher {
    /// Makes a key named `name`, in a new file that only its owner can read.
    pub fn create(name: &str, file: &Path) -> Result<Self> {
        if file.exists() {
            return Err(Error::Conflict(format!("{} is already there", file.display())));
        }
        let key = NoteKey::new(name, &*zeroize::Zeroizing::new(rand::random::<[u8; 32]>()))?;
        write_secret(file, key.private.as_bytes(), false)?;
        Self::read(file)
    }

    /// Reads a file that [`Publisher::create`] wrote.
    pub fn read(file: &Path) -> Result<Self> {
        NoteKey::parse(&read_key(file)?).map(Self).ok_or_else(|| {
            Error::Invalid(format!(
                "{} is not a publisher's key; `oncegate policy keygen` makes one",
                file.display()
            ))
        })
    }

    /// What a gate lists in `policy.publishers` to trust this key.
    pub fn public_key(&self) -> &str {
        &self.0.public
    }

    /// The pack of `source` with these fixture files, which must pass with it.
    pub fn pack(
        &self,
        source: &PolicySource,
        fixtures: &[PathBuf],
        checker: &Checker,
    ) -> Result<String> {
        let read =
            |path: &Path| read_text(path, checker.limits.config_bytes, "`limits.config_bytes`");
        let file_name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut packed = Vec::new();
        // Fixtures load it beside the layers that they name.
        if fixtures.is_empty() {
            checker.load(source)?;
        }
        for path in fixtures {
            let (text, swaps) = (read(path)?, RefCell::new(BTreeMap::new()));
            require_pass(path, &text, source, checker, &|swap| {
                let config = fixture::read_beside(path, swap, &checker.limits)?;
                swaps.borrow_mut().insert(swap.into(), config.clone());
                Ok(config)
            })?;
            packed.push(Fixture { name: file_name(path), text, swaps: swaps.take() });
        }
        let name = file_name(Path::new(&source.name));
        pack::seal(&self.0, name, &source.config, &source.module, packed)
    }
}

impl Admin {
    /// Stores a policy for its layer, without activating it. One that does not load beside the other
    /// active layers is not stored.
    pub fn push_policy(&self, source: &PolicySource) -> Result<Pushed> {
        self.actor.may_change(&source.layer).map_err(Error::Forbidden)?;
        admit(source, self.settings(), &self.shared.checker)?;
        self.store_policy(source)
    }
}

/// Refuses what the settings do not trust, and a pack whose fixtures do not pass.
pub(super) fn admit(source: &PolicySource, settings: &Settings, checker: &Checker) -> Result<()> {
    require_not_later(source.module_kind())?;
    let note = source.pack.as_ref().map(|pack| &pack.note);
    require_trusted(settings, &source.layer, source.version(), note)?;
    let checker = checker.apart();
    for Fixture { name, text, swaps } in source.pack.iter().flat_map(|pack| &pack.fixtures) {
        require_pass(Path::new(name), text, source, &checker, &|swap| {
            swaps
                .get(swap)
                .cloned()
                .ok_or_else(|| Error::Invalid("the pack lacks this file".into()))
        })?;
    }
    Ok(())
}

fn require_pass(
    path: &Path,
    text: &str,
    source: &PolicySource,
    checker: &Checker,
    swap: &dyn Fn(&Path) -> Result<String>,
) -> Result<()> {
    let result = fixture::run_filtered(path, text, source, checker, swap, None)?;
    let failed = result.scenarios.iter().find(|scenario| !scenario.passed);
    let Some((scenario, step)) =
        failed.and_then(|scenario| Some((&scenario.name, scenario.steps.last()?)))
    else {
        return Ok(());
    };
    let (file, line) = (path.display(), step.line);
    Err(Error::Invalid(format!(
        "{file}:{line}: the scenario `{scenario}` fails: the answer is {}",
        step.answer
    )))
}
