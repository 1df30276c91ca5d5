//! `run` and `outside`: a program inside the walls, with this process as its only way out.

#[cfg(target_os = "linux")]
mod linux;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
#[cfg(target_os = "linux")]
pub(crate) use linux::{before_arguments, outside, probe, run};

#[derive(Args)]
pub(crate) struct Run {
    /// The project's folder; by default the repository around the current folder
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// How long a call waits for a person before it is refused with the link
    #[arg(long, value_name = "SECONDS", default_value_t = 90)]
    wait: u32,
    /// A further file or folder that the program may read
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// A further file or folder that it may write
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// A further variable that it gets from your environment; a glob
    #[arg(long = "variable", value_name = "NAME")]
    variables: Vec<String>,
    /// A port of this machine that it reaches unasked, such as a database's
    #[arg(long, value_name = "PORT")]
    reach: Vec<u16>,
    /// A port inside that this machine reaches, such as a dev server's
    #[arg(long, value_name = "PORT")]
    publish: Vec<u16>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Outside {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    words: Vec<String>,
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use anyhow::{Result, bail};

    use crate::options::GlobalOptions;
    use crate::output::Status;

    pub(crate) fn before_arguments() -> Option<std::process::ExitCode> {
        None
    }

    pub(crate) fn probe() -> Result<()> {
        bail!("confinement needs Linux; on Windows, use WSL 2, and on macOS a virtual machine")
    }

    pub(crate) fn run(_: &GlobalOptions, _: &super::Run) -> Result<Status> {
        probe().map(|()| Status::Error)
    }

    pub(crate) fn outside(_: &super::Outside) -> Result<Status> {
        probe().map(|()| Status::Error)
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) use elsewhere::{before_arguments, outside, probe, run};
