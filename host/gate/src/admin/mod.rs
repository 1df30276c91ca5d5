//! What operators and people do: keys, passkeys, policies, the brakes, and reading state.

mod api_keys;
mod brakes;
mod intents;
mod passkeys;
mod people;
mod policies;
mod read;
mod signing_keys;
mod tasks;
mod upcoming;

pub use passkeys::{Challenge, Site};
pub use people::Enrolment;
