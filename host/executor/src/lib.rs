//! What every way into the gate shares: it authorizes a call, waits for a person, checks where
//! symbolic links lead, lets the call run once, and settles it. It knows no protocol.
//!
//! This crate is a part of the `oncegate` command. Its functions need a tokio runtime.

mod channel;
mod executor;
mod git_settings;
mod links;
mod memory;
mod paths;
mod permit;
mod refusals;
mod waiting;

pub use channel::blocking;
pub use executor::Executor;
pub use git_settings::{is_git_settings_with_credential, shows_credential};
pub use memory::{Memory, Reservation, Unlimited};
pub use paths::{PATH_BYTES_MAX, path_text, real_path, real_text};
pub use permit::{Permit, Running};
pub use refusals::{explain, undecided};
pub use waiting::wait_while;
