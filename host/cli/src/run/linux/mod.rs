//! The gate's side of a run is in `start`, and the commands inside are in `inside`.

mod clients;
mod door;
mod hook;
mod inside;
mod messages;
mod network;
mod outside;
mod plan;
mod report;
mod servers;
mod start;

pub(crate) use inside::outside;
pub(crate) use oncegate_confine::probe;
pub(crate) use start::run;

/// The walls' own helpers, and the commands that only pass their work on when they are inside.
pub(crate) fn before_arguments() -> Option<std::process::ExitCode> {
    oncegate_confine::run_if_helper().or_else(inside::pass_on)
}
