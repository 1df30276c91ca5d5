//! Telling the built-in module of any release from a module of the user's own.
//!
//! `policies/rules/build` ends the module with a stamp: a custom section that holds its release and
//! the SHA-256 of all before it. A stamp earns no trust. It only gets a module replaced or refused.

use oncegate_core::Digest;

pub(super) static MODULE: &[u8] = include_bytes!("../../assets/rules.wasm");
pub(crate) const DIGEST: Digest =
    Digest(*include_bytes!(concat!(env!("OUT_DIR"), "/rules.sha256")));

/// The section's id, its size, and its name.
const STAMP_START: &[u8] = b"\x00\x62\x11oncegate-built-in";
const RELEASE_BYTES: usize = 16;
const STAMP_BYTES: usize = STAMP_START.len() + RELEASE_BYTES + 64;
/// The built-in modules from before there were stamps.
const UNSTAMPED: [&str; 2] = [
    "dffe0e9f23a984407ed9d02044c6b93fde07291e4657c9f46c5b83c7aa924630",
    "c4fed3978e32a92da25f006b258beb552d5f60b32336bdd09d4c7eb32351a99d",
];

/// Whose a module is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ModuleKind {
    /// The user's own.
    Custom,
    /// The one in this binary.
    Current,
    /// The built-in one of an earlier release, or of another build of this one.
    Superseded,
    /// The built-in one of a later release.
    Later,
}

impl ModuleKind {
    /// `digest` is that of `module`.
    pub(crate) fn of(module: &[u8], digest: Digest) -> Self {
        if digest == DIGEST {
            return Self::Current;
        }
        if UNSTAMPED.contains(&digest.to_string().as_str()) {
            return Self::Superseded;
        }
        match stamped_release(module) {
            None => Self::Custom,
            Some(release) if release > numbers(env!("CARGO_PKG_VERSION")) => Self::Later,
            Some(_) => Self::Superseded,
        }
    }

    pub(crate) fn is_built_in(self) -> bool {
        self != Self::Custom
    }
}

fn stamped_release(module: &[u8]) -> Option<Vec<u32>> {
    let (body, stamp) = module.split_last_chunk::<STAMP_BYTES>()?;
    let text = str::from_utf8(stamp.strip_prefix(STAMP_START)?).ok()?;
    let (release, digest) = text.split_at_checked(RELEASE_BYTES)?;
    (digest == Digest::of(body).to_string()).then(|| numbers(release.trim_end()))
}

/// Such as `[0, 2, 0]`.
fn numbers(release: &str) -> Vec<u32> {
    release.split(['.', '-']).map_while(|number| number.parse().ok()).collect()
}
