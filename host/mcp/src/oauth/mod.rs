//! The gate as an OAuth client of the servers behind it. A token goes only to the server that it
//! was given for, and never into a message.

mod account;
mod discovery;
mod grants;
mod sign_in;

pub use account::Account;
pub(crate) use discovery::Challenge;
pub use grants::client_document;

/// The error says what went wrong, and quotes no token.
type Step<T> = Result<T, String>;
