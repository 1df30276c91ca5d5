//! The user's own gate, `~/.oncegate`, which serves their coding agents in every repository.

use std::path::PathBuf;

use anyhow::{Context, Result};
use oncegate::{Error, Gate, PolicySource};

use crate::commands::presets;
use crate::options::GlobalOptions;
use crate::output::note;

/// The gate that `options` name or, if they name none, the user's.
pub(crate) fn find(options: &GlobalOptions) -> Result<GlobalOptions> {
    if !options.names_no_gate {
        return Ok(options.clone());
    }
    let dir = directory().context("this account has no home folder; name a gate with --dir")?;
    Ok(GlobalOptions { dir, names_no_gate: false, ..options.clone() })
}

/// The same, made with the coding preset if it is not there. It is never in the current project.
pub(crate) fn find_or_make(options: &GlobalOptions) -> Result<GlobalOptions> {
    let options = find(options)?;
    if options.server.is_some() {
        return Ok(options);
    }
    if let Some(project) = oncegate_hook::project_of(&std::env::current_dir()?) {
        // A folder that is no repository may only be where the user happens to stand.
        if project.join(".git").exists() {
            oncegate_hook::check_gate_is_outside(&options.dir, &project)?;
        }
    }
    match options.open() {
        Err(Error::NoGate(_)) => {
            let text = presets::coding_agent(None, &options.dir)?;
            Gate::builder()
                .settings(options.settings()?)
                .init(&options.dir, &PolicySource::new(&text))?;
            note(&format!("made a gate in {}", options.dir.display()));
            presets::furnish(&options.dir, &text)?;
        }
        opened => drop(opened?),
    }
    Ok(options)
}

/// For other commands, in a folder that has no gate of its own.
pub(crate) fn fall_back(options: &mut GlobalOptions) {
    // During a run, the project has an empty placeholder of that name.
    let is_empty = std::fs::read_dir(&options.dir).is_ok_and(|mut files| files.next().is_none());
    let has_none =
        options.names_no_gate && options.server.is_none() && (is_empty || !options.dir.exists());
    if let Some(dir) = directory().filter(|dir| has_none && dir.join("keys").exists()) {
        note(&format!("using the gate in {}", dir.display()));
        options.dir = dir;
    }
}

fn directory() -> Option<PathBuf> {
    dirs::home_dir().map(|home| home.join(".oncegate"))
}
