//! A project's conversations. Inside, a client keeps them apart from its real folder, where a link could
//! mislead it outside, and gets a copy of those that it has had outside.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use oncegate_hook::Client;
use serde_json::Value;
use walkdir::WalkDir;

/// Copies from the client's folder of conversations each file of this project that `own` lacks.
pub(super) fn copy_in(client: Client, real: &Path, root: &Path, own: &Path) {
    let tops = of_project(client, real, root);
    for entry in tops.iter().flat_map(WalkDir::new).flatten() {
        if let Ok(name) = entry.path().strip_prefix(real)
            && entry.file_type().is_file()
        {
            // The client starts without what cannot be copied.
            _ = oncegate_confine::copy_if_absent(entry.path(), &own.join(name));
        }
    }
}

fn of_project(client: Client, real: &Path, root: &Path) -> Vec<PathBuf> {
    let at_depth = |depth| {
        let entries = WalkDir::new(real).min_depth(depth).max_depth(depth).into_iter().flatten();
        entries.map(walkdir::DirEntry::into_path)
    };
    let is_here =
        |folder: Option<&str>| folder.is_some_and(|folder| Path::new(folder).starts_with(root));
    let text = |file: PathBuf| std::fs::read_to_string(file).unwrap_or_default();
    match client {
        Client::Claude => {
            let name = root.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            vec![real.join(name)]
        }
        // By year, month and day.
        Client::Codex => at_depth(4)
            .filter(|file| {
                is_here(first_line(file).pointer("/payload/cwd").and_then(Value::as_str))
            })
            .collect(),
        Client::Gemini => at_depth(1)
            .filter(|folder| is_here(Some(text(folder.join(".project_root")).trim_end())))
            .collect(),
        Client::Copilot => at_depth(1)
            .filter(|folder| {
                text(folder.join("workspace.yaml"))
                    .lines()
                    .any(|line| is_here(line.strip_prefix("cwd: ")))
            })
            .collect(),
    }
}

fn first_line(file: &Path) -> Value {
    let mut line = String::new();
    _ = File::open(file).and_then(|file| BufReader::new(file.take(1 << 20)).read_line(&mut line));
    serde_json::from_str(&line).unwrap_or_default()
}
