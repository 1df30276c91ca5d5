//! A pack: a module, its configuration and its fixtures in one file, signed by their publisher.
//!
//! The file is a signed note and then one JSON object. The note's lines are the format, the policy's
//! version, the SHA-256 of that object, and the publisher's public key.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::files::{too_large, write_private};
use crate::note::{self, NoteKey};
use crate::settings::Limits;
use crate::{Checker, Digest, Error, PolicySource, Result, Settings, fixture, read_text};

/// How any version's pack starts.
pub(crate) const MAGIC: &str = "oncegate pack ";
const FORMAT: &str = "oncegate pack 1";

/// What a [`PolicySource`] that came in a pack knows of it.
pub(crate) struct Pack {
    pub(crate) text: String,
    pub(crate) note: String,
    pub(crate) publisher: String,
    fixtures: Vec<Fixture>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    name: String,
    config: String,
    fixtures: Vec<Fixture>,
    /// In base64.
    module: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fixture {
    name: String,
    text: String,
    /// The configurations that its steps swap to, as they name them.
    swaps: BTreeMap<PathBuf, String>,
}

/// A key with which someone signs packs.
pub struct Publisher(NoteKey);

impl Publisher {
    /// Makes a key named `name`, in a new file that only its owner can read.
    pub fn create(name: &str, file: &Path) -> Result<Self> {
        if file.exists() {
            return Err(Error::Conflict(format!("{} is already there", file.display())));
        }
        let key = NoteKey::new(name, &*zeroize::Zeroizing::new(rand::random::<[u8; 32]>()))?;
        write_private(file, key.private.as_bytes(), false)?;
        Self::read(file)
    }

    /// Reads a file that [`Publisher::create`] wrote.
    pub fn read(file: &Path) -> Result<Self> {
        NoteKey::parse(&crate::keys::read_key(file)?).map(Self).ok_or_else(|| {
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
        checker.load(source)?;
        for path in fixtures {
            let (text, swaps) = (read(path)?, RefCell::new(BTreeMap::new()));
            require_pass(path, &text, source, checker, &|swap| {
                let config = read(&path.with_file_name("").join(swap))?;
                swaps.borrow_mut().insert(swap.into(), config.clone());
                Ok(config)
            })?;
            packed.push(Fixture { name: file_name(path), text, swaps: swaps.take() });
        }
        let (name, config) = (file_name(Path::new(&source.name)), source.config.clone());
        let body = Body {
            name,
            config,
            fixtures: packed,
            module: BASE64_STANDARD.encode(&source.module[..]),
        };
        let body =
            serde_json::to_string(&body).map_err(|error| Error::Invalid(error.to_string()))?;
        let text =
            format!("{FORMAT}\n{}\n{}\n{}\n", source.version(), Digest::of(&body), self.0.public);
        Ok(self.0.sign(text.as_bytes())? + &body)
    }
}

impl PolicySource {
    /// Reads a pack, and checks that it is as its publisher signed it. Whether that publisher is
    /// trusted is for a gate to say.
    pub fn from_pack(bytes: Vec<u8>, limits: &Limits) -> Result<Self> {
        if bytes.len() > limits.pack_bytes() {
            return Err(too_large("the pack", limits.pack_bytes(), PACK_LIMIT));
        }
        let refused = |reason: &str| Error::Invalid(format!("the pack is refused: {reason}"));
        let text = String::from_utf8(bytes).map_err(|_| refused("it has been altered"))?;
        match text.lines().next() {
            Some(FORMAT) => {}
            Some(line) if line.starts_with(MAGIC) => {
                return Err(refused(&format!(
                    "this Oncegate reads `{FORMAT}`, and this is `{line:.40}`"
                )));
            }
            _ => return Err(refused("it is not a file that `oncegate policy pack` wrote")),
        }
        let (note, body) =
            text.split_at(text.find("\n{").ok_or_else(|| refused("it is cut short"))? + 1);
        let publisher = note.lines().nth(3).unwrap_or_default();
        let [version, digest] =
            signed(note, publisher).ok_or_else(|| refused("its signature is wrong"))?;
        let body = serde_json::from_str::<Body>(body).ok().filter(|_| Digest::of(body) == digest);
        let body =
            body.ok_or_else(|| refused("it has been altered or cut short since it was signed"))?;
        let module = BASE64_STANDARD
            .decode(&body.module)
            .map_err(|_| refused("its module is not base64"))?;
        let source = Self::new(&body.config).named(&body.name).module(module);
        if source.version() != version {
            return Err(refused("it is not the version that was signed"));
        }
        let (note, publisher) = (note.into(), publisher.into());
        Ok(Self {
            pack: Some(Arc::new(Pack { note, publisher, fixtures: body.fixtures, text })),
            ..source
        })
    }

    /// Refuses what the settings do not trust, and a pack whose fixtures do not pass.
    pub(crate) fn admit(&self, settings: &Settings, checker: &Checker) -> Result<()> {
        require_trusted(settings, self.version(), self.pack.as_ref().map(|pack| &pack.note))?;
        let checker = checker.apart();
        for Fixture { name, text, swaps } in self.pack.iter().flat_map(|pack| &pack.fixtures) {
            require_pass(Path::new(name), text, self, &checker, &|swap| {
                swaps
                    .get(swap)
                    .cloned()
                    .ok_or_else(|| Error::Invalid("the pack lacks this file".into()))
            })?;
        }
        Ok(())
    }
}

pub(crate) const PACK_LIMIT: &str = "`limits.module_bytes` and `limits.config_bytes`";

/// Where the settings list publishers, one of `notes` must be theirs, for `version`.
pub(crate) fn require_trusted<'n>(
    settings: &Settings,
    version: Digest,
    notes: impl IntoIterator<Item = &'n String>,
) -> Result<()> {
    let publishers = &settings.policy.publishers;
    let is_trusted = |note: &String| {
        publishers.iter().any(|key| signed(note, key).is_some_and(|[signed, _]| signed == version))
    };
    if publishers.is_empty() || notes.into_iter().any(is_trusted) {
        return Ok(());
    }
    Err(Error::Forbidden(format!(
        "the policy {version:.12} did not come in a pack signed by one of `policy.publishers`"
    )))
}

/// The version and the body's digest.
fn signed(note: &str, publisher: &str) -> Option<[Digest; 2]> {
    let text = note::open(note, publisher)?;
    let [FORMAT, version, body, _] = text.lines().collect::<Vec<_>>()[..] else { return None };
    Some([version.parse().ok()?, body.parse().ok()?])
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
