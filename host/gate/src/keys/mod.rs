//! All that holds or checks a key: the signer, tokens, Vault, the gate's secret, signed notes and
//! passkeys' signatures.

pub(crate) mod note;
pub(crate) mod secret;
mod signed;
mod signer;
mod source;
mod token;
#[cfg(feature = "vault")]
mod vault;
pub(crate) mod webauthn;

pub use signer::{Algorithm, KeySigner, Signer, VerifyingKey};
pub(crate) use source::{KEYS_FOLDER, KeySource, SECRET_FILE};
pub(crate) use token::{Tokens, Verified};
