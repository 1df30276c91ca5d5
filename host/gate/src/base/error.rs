use std::path::{Path, PathBuf};

use oncegate_core::IntentId;

use super::Report;

/// The result of an operation that is not a decision about a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation was not carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This directory, ledger file or database holds no gate.
    #[error("there is no gate in {}; make one with `oncegate init`", .0.display())]
    NoGate(PathBuf),
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// Which.
        path: PathBuf,
        /// Why.
        cause: std::io::Error,
    },
    /// A policy, a fixture or the settings did not load.
    #[error("{0}")]
    Rejected(Box<Report>),
    /// An input is past a limit of size.
    #[error("{0}")]
    TooLarge(String),
    /// An input is malformed.
    #[error("{0}")]
    Invalid(String),
    /// No such intent, or not the caller's.
    #[error("no intent has the id {0}")]
    UnknownIntent(IntentId),
    /// No such policy version, key or other named thing.
    #[error("{0}")]
    NotFound(String),
    /// The credential with which the caller was let in has expired, or has been revoked.
    #[error("the credential is unknown, expired or revoked")]
    CredentialLapsed,
    /// This person or executor may not do that to this intent.
    #[error("{0}")]
    Forbidden(String),
    /// The operation does not fit the state of the intent or the gate.
    #[error("{0}")]
    Conflict(String),
    /// The ledger or the signer failed. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }
}

impl From<Report> for Error {
    fn from(report: Report) -> Self {
        Self::Rejected(Box::new(report))
    }
}

impl From<oncegate_ledger::Error> for Error {
    fn from(error: oncegate_ledger::Error) -> Self {
        use oncegate_ledger::Error as Ledger;
        match error {
            Ledger::Unavailable(_)
            | Ledger::Stale(_)
            | Ledger::AttemptedUnder(_)
            | Ledger::Absent => Self::Unavailable(error.to_string()),
            Ledger::Incompatible(message) => Self::Invalid(message),
            Ledger::CredentialLapsed => Self::CredentialLapsed,
            Ledger::UnknownIntent(id) => Self::UnknownIntent(id),
            Ledger::UnknownTask(_) | Ledger::UnknownGrant(_) => Self::NotFound(error.to_string()),
            Ledger::Overtaken => Self::Conflict(error.to_string()),
            Ledger::Forbidden(message) => Self::Forbidden(message),
            Ledger::Conflict(message) => Self::Conflict(message),
        }
    }
}
