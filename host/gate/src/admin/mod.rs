//! What operators and people do: keys, passkeys, policies, the brakes, and reading state.

mod api_keys;
mod brakes;
mod budgets;
mod grants;
mod intents;
mod logins;
mod members;
mod passkeys;
mod people;
mod policies;
mod prune;
mod quorums;
mod read;
mod removal;
mod signing_keys;
mod swap;
mod tasks;
mod upcoming;
mod upgrade;

pub use members::{Finding, Member, MemberCheck, MemberSession};
pub use passkeys::{Challenge, Site};
pub use people::Enrolment;
pub use swap::LayerChange;
