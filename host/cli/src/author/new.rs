//! `policy new`: a crate that builds anywhere, since it carries the SDK that this binary speaks.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use heck::ToKebabCase;
use include_dir::{Dir, DirEntry, include_dir};
use serde_json::json;

use crate::output::{Output, Status};

/// Files end in `.in` where Cargo or Git would otherwise take them for this package's own.
static TEMPLATE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets/new");
/// These take the place of the template's own files, beside its SDK.
static GUARD: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets/new-guard");
const PLACEHOLDER: &str = "my-policy";

#[derive(Args)]
pub(crate) struct New {
    /// A new or empty folder
    folder: PathBuf,
    /// Make a guard, which holds only rules about the tools of other layers
    #[arg(long)]
    guard: bool,
}

pub(super) fn run(New { folder, guard }: &New, out: Output) -> Result<Status> {
    let is_taken = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    ensure!(!is_taken, "{} is not empty; name a new folder", folder.display());
    let name =
        std::path::absolute(folder)?.file_name().map(|n| n.to_string_lossy().to_kebab_case());
    // Cargo takes fewer names than a file system does.
    let name = name.filter(|name| name.is_ascii() && name.starts_with(char::is_alphabetic));
    let name = name
        .map_or(PLACEHOLDER.into(), |name| format!("{}-policy", name.trim_end_matches("-policy")));
    copy(&TEMPLATE, folder, &name).with_context(|| folder.display().to_string())?;
    if *guard {
        fs::remove_file(folder.join("policy.toml"))?;
        copy(&GUARD, folder, &name)?;
    }

    out.show(&json!({"folder": folder}), || {
        let mut lines = vec![
            format!(
                "made a policy crate in {}; its rule is in src/lib.rs. There, run:",
                folder.display()
            ),
            "  cargo test               the rule, natively".into(),
            "  oncegate policy build    writes policy.wasm".into(),
            "  oncegate policy test     the fixtures, through a real gate".into(),
        ];
        lines.retain(|line| !(*guard && line.contains("cargo test")));
        lines
    })
}

fn copy(from: &Dir<'_>, folder: &Path, name: &str) -> std::io::Result<()> {
    fs::create_dir_all(folder.join(from.path()))?;
    from.entries().iter().try_for_each(|entry| match entry {
        DirEntry::Dir(inner) => copy(inner, folder, name),
        DirEntry::File(file) => {
            let path = file.path().to_string_lossy();
            let text = file.contents_utf8().unwrap_or_default().replace(PLACEHOLDER, name);
            fs::write(folder.join(path.strip_suffix(".in").unwrap_or(&path)), text)
        }
    })
}
