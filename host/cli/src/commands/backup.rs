//! `backup`.

use std::fs;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use toml_edit::DocumentMut;

use crate::files::create_private_dir;
use crate::options::GlobalOptions;
use crate::output::{Output, Status, note};

#[derive(Args)]
pub(crate) struct Backup {
    /// A new or empty folder, which becomes a gate's directory and so holds its keys
    folder: PathBuf,
}

pub(crate) fn run(
    options: &GlobalOptions,
    Backup { folder }: &Backup,
    out: Output,
) -> Result<Status> {
    let gate = options.open()?;
    ensure!(
        !fs::read_dir(folder).is_ok_and(|mut files| files.next().is_some()),
        "{} is not empty; name a new folder",
        folder.display()
    );
    copy_keys_and_settings(&options.dir, folder)
        .with_context(|| format!("cannot back up to {}", folder.display()))?;
    // Last, so that a backup which broke off is no gate.
    let records = gate.back_up_ledger(std::path::absolute(folder.join("ledger.sqlite"))?)?;
    if !folder.join("keys/secret.key").exists() {
        note(
            "warning: the gate's secret is not in its directory, so it is not in the backup, which does not open without it",
        );
    }
    if let Some((place, length)) = gate.archive_extent()? {
        note(&format!("note: the first {length} records are in {place}; back that up too"));
    }
    out.show(&json!({"folder": folder, "records": records}), || {
        vec![format!("backed up the gate to {}, as of audit record {records}", folder.display())]
    })
}

fn copy_keys_and_settings(dir: &Path, folder: &Path) -> Result<()> {
    create_private_dir(folder)?;
    let settings = dir.join("oncegate.toml");
    let text = if settings.exists() {
        oncegate::read_text(&settings, 1 << 20, "settings")?
    } else {
        String::new()
    };
    let mut settings: DocumentMut = text.parse().ok().context("the settings are not TOML")?;
    // The backup must never open the live ledger.
    settings.remove("ledger");
    crate::client_file::replace(&folder.join("oncegate.toml"), &settings.to_string())?;
    for entry in walkdir::WalkDir::new(dir.join("keys"))
        .follow_links(true)
        .into_iter()
        .filter(|_| dir.join("keys").exists())
    {
        let entry = entry?;
        let copy = folder.join(entry.path().strip_prefix(dir)?);
        if entry.file_type().is_dir() {
            create_private_dir(&copy)?;
        } else {
            fs::copy(entry.path(), &copy)?;
            fs::File::open(&copy)?.sync_all()?;
        }
    }
    Ok(())
}
