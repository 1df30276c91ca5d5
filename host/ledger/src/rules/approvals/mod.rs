//! What people answer, and what they should know before they do.

mod answer;
mod edit;
mod grants;
mod outlook;

pub use answer::Answer;
pub(crate) use answer::remove_approvals;
pub use edit::Edit;
pub(crate) use edit::replaced;
pub use grants::grant_keys;
pub use outlook::Outlook;
