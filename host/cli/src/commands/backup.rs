//! `backup`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::options::GlobalOptions;
use crate::output::{Output, Status, note};

#[derive(Args)]
pub(crate) struct Backup {
    /// A new or empty folder, which becomes a gate's directory and so holds its keys
    folder: PathBuf,
}

pub(crate) fn run(options: &GlobalOptions, arguments: &Backup, out: Output) -> Result<Status> {
    let folder = &arguments.folder;
    let backup = options.open()?.admin().back_up(folder)?;
    if !backup.has_secret {
        note(
            "warning: the gate's secret is not in its directory, so it is not in the backup, which does not open without it",
        );
    }
    out.show(&json!({"folder": folder, "records": backup.records}), || {
        vec![format!("backed up the gate to {}, with {} records", folder.display(), backup.records)]
    })
}
