//! What every layer needs: the clock, errors, files, and text that is safe to show.

mod clock;
mod error;
pub(crate) mod files;
pub(crate) mod private;
#[cfg(feature = "http-client")]
pub(crate) mod proxy;
mod report;
mod visible;

pub use clock::{Clock, ManualClock, SystemClock};
pub use error::{Error, Result};
pub use report::{Problem, Report, Severity};
pub use visible::visible;
