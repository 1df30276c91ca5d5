//! The walls of `oncegate run`. A program inside sees one project, the system and its toolchains,
//! and has no network but the sockets that the caller listens on for it.
//!
//! This crate decides no call and knows no ledger. If a wall cannot be set up nothing starts, and if
//! one cannot be kept up the program is ended.
//!
//! Three processes take part. The caller stays outside and watches the project. Bubblewrap makes the
//! namespaces. The *keeper*, which is the caller's own binary, is the first process inside and the
//! only one there that may mount.

#![cfg(target_os = "linux")]

mod bubblewrap;
mod channel;
mod files;
mod git;
mod inside;
mod job;
mod keeper;
mod outside;
mod place;
mod programs;
mod project;
mod streams;
mod terminal;
mod walls;

use std::ffi::OsString;
use std::process::ExitCode;

pub use bubblewrap::probe;
pub use files::{Lists, Names};
pub use git::without_sign_in;
pub use inside::{Home, OWN_FOLDER};
pub use job::Ending;
pub use outside::{Hooks, Outside, Prepared};
pub use place::copy_if_absent;
pub use project::Project;
pub use walls::{Network, Plan, Program, Walls};

/// The name of the abstract Unix socket on which a program inside reaches the gate.
pub const DOOR: &str = "oncegate";

/// Whether this process is inside the walls.
pub fn is_inside() -> bool {
    std::path::Path::new(OWN_FOLDER).join("stand-ins").exists()
}

/// Call this first in `main`. The walls start the same binary again as their helpers, and in such a
/// process this does the helper's work.
pub fn run_if_helper() -> Option<ExitCode> {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let (role, rest) = words.split_first()?;
    let result = match role.to_str()? {
        keeper::ROLE => keeper::keep(),
        outside::ROLE => outside::launch(rest),
        _ => return None,
    };
    Some(result.map_or_else(
        |error| {
            eprintln!("oncegate: {error:#}");
            ExitCode::from(126)
        },
        |()| ExitCode::SUCCESS,
    ))
}
