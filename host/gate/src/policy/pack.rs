//! A pack: a module, its configuration and its fixtures in one file, signed by their publisher.
//!
//! The file is a signed note and then one JSON object. The note's lines are the format, the policy's
//! version, the SHA-256 of that object, and the publisher's public key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use oncegate_core::{Digest, policy_version};
use serde::{Deserialize, Serialize};

use crate::base::files::too_large;
use crate::base::{Error, Result};
use crate::keys::note::{self, NoteKey};
use crate::settings::{Limits, Settings};

/// How any version's pack starts.
pub(crate) const MAGIC: &str = "oncegate pack ";
const FORMAT: &str = "oncegate pack 1";

/// What a policy that came in a pack knows of it.
pub(crate) struct Pack {
    pub(crate) text: String,
    pub(crate) note: String,
    pub(crate) publisher: String,
    pub(crate) fixtures: Vec<Fixture>,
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
pub(crate) struct Fixture {
    pub(crate) name: String,
    pub(crate) text: String,
    /// The other files that it names: layers, and what its steps swap to. A module is in base64.
    pub(crate) swaps: BTreeMap<PathBuf, String>,
}

/// What a pack holds besides its fixtures.
pub(super) struct Contents {
    pub(super) name: String,
    pub(super) config: String,
    pub(super) module: Vec<u8>,
    /// The version that its publisher signed.
    pub(super) version: Digest,
}

/// The text of a pack.
pub(crate) fn seal(
    key: &NoteKey,
    name: String,
    config: &str,
    module: &[u8],
    fixtures: Vec<Fixture>,
) -> Result<String> {
    let version = policy_version(Digest::of(module), Digest::of(config));
    let body =
        Body { name, config: config.into(), fixtures, module: BASE64_STANDARD.encode(module) };
    let body = serde_json::to_string(&body).map_err(|error| Error::Invalid(error.to_string()))?;
    let text = format!("{FORMAT}\n{version}\n{}\n{}\n", Digest::of(&body), key.public);
    Ok(key.sign(text.as_bytes())? + &body)
}

/// Reads a pack, and checks that it is as its publisher signed it.
pub(super) fn open(bytes: Vec<u8>, limits: &Limits) -> Result<(Pack, Contents)> {
    if bytes.len() > limits.pack_bytes() {
        return Err(too_large("the pack", limits.pack_bytes(), PACK_LIMIT));
    }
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
    let module =
        BASE64_STANDARD.decode(&body.module).map_err(|_| refused("its module is not base64"))?;

    let (note, publisher) = (note.into(), publisher.into());
    let pack = Pack { note, publisher, fixtures: body.fixtures, text };
    Ok((pack, Contents { name: body.name, config: body.config, module, version }))
}

pub(super) fn refused(reason: &str) -> Error {
    Error::Invalid(format!("the pack is refused: {reason}"))
}

pub(crate) const PACK_LIMIT: &str = "`limits.module_bytes` and `limits.config_bytes`";

/// Where the settings list publishers for `layer`, one of `notes` must be theirs, for `version`.
pub(crate) fn require_trusted<'n>(
    settings: &Settings,
    layer: &str,
    version: Digest,
    notes: impl IntoIterator<Item = &'n String>,
) -> Result<()> {
    let own = settings.layers.get(layer).map(|own| &own.publishers).filter(|own| !own.is_empty());
    let publishers = own.unwrap_or(&settings.policy.publishers);
    let is_trusted = |note: &String| {
        publishers.iter().any(|key| signed(note, key).is_some_and(|[signed, _]| signed == version))
    };
    if publishers.is_empty() || notes.into_iter().any(is_trusted) {
        return Ok(());
    }
    let section = own.map_or("policy".into(), |_| format!("layers.{layer}"));
    Err(Error::Forbidden(format!(
        "the policy {version:.12} did not come in a pack signed by one of `{section}.publishers`"
    )))
}

/// The version that `note` claims to be for, whoever has signed it.
pub(crate) fn claimed_version(note: &str) -> Option<Digest> {
    note.lines().nth(1)?.parse().ok()
}

/// The version and the body's digest.
fn signed(note: &str, publisher: &str) -> Option<[Digest; 2]> {
    let text = note::open(note, publisher)?;
    let [FORMAT, version, body, _] = text.lines().collect::<Vec<_>>()[..] else { return None };
    Some([version.parse().ok()?, body.parse().ok()?])
}
