//! Runs Cargo for `wasm32-unknown-unknown`, and wraps the result as a component.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Command, Output as Finished, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde::Deserialize;
use serde_json::json;

use crate::output::{Output, Status};

const TARGET: &str = "wasm32-unknown-unknown";
/// A profile of its own, so that no crate needs these lines and no release build is disturbed.
const PROFILE: [&str; 7] = [
    "inherits='release'",
    "opt-level=3",
    "lto=true",
    "codegen-units=1",
    "panic='abort'",
    "strip=true",
    "overflow-checks=true",
];
/// With a heap from the start, a decision does not pay for growing its memory. Both are small,
/// since each decision's memory is searched for pages to wipe.
const LINKER_ARGUMENTS: [&str; 2] = ["--initial-heap=262144", "-zstack-size=524288"];

#[derive(Args)]
pub(crate) struct Build {
    /// The crate's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Where to write the component; by default policy.wasm in that folder
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// More arguments for Cargo, such as --locked
    #[arg(last = true)]
    cargo_arguments: Vec<String>,
}

/// A line of Cargo's output.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

pub(super) fn run(build: &Build, out: Output) -> Result<Status> {
    let folder = &build.folder;
    ensure!(
        folder.join("Cargo.toml").exists(),
        "there is no Cargo.toml in {}; `oncegate policy new` makes a policy crate",
        folder.display()
    );
    let libraries = tool(Command::new("rustc").current_dir(folder).args([
        "--print",
        "target-libdir",
        "--target",
        TARGET,
    ]))?;
    ensure!(
        PathBuf::from(String::from_utf8_lossy(&libraries.stdout).trim()).exists(),
        "Rust's {TARGET} target is not installed; add it with `rustup target add {TARGET}`"
    );

    let mut cargo = Command::new("cargo");
    cargo.current_dir(folder).args([
        "rustc",
        "--lib",
        "--crate-type",
        "cdylib",
        "--target",
        TARGET,
    ]);
    cargo.args(["--profile", "policy", "--message-format", "json-render-diagnostics"]);
    cargo
        .args(PROFILE.map(|line| format!("--config=profile.policy.{line}")))
        .args(&build.cargo_arguments);
    cargo.arg("--").args(LINKER_ARGUMENTS.map(|argument| format!("-Clink-arg={argument}")));
    let built = tool(&mut cargo)?;
    ensure!(built.status.success(), "the crate did not compile");

    let lines = built.stdout.split(|byte| *byte == b'\n');
    let files = lines
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .flat_map(|a| a.filenames);
    let core =
        files.rev().find(|file| file.extension().is_some_and(|extension| extension == "wasm"));
    let core = std::fs::read(core.context("Cargo wrote no .wasm file")?)?;
    let component = (wit_component::ComponentEncoder::default().validate(true).module(&core))
        .and_then(|mut encoder| encoder.encode())
        .context("cannot make a component; a policy may import nothing, so look for a dependency that needs a clock, randomness or JavaScript")?;

    let output = build.output.clone().unwrap_or_else(|| folder.join("policy.wasm"));
    std::fs::write(&output, &component).with_context(|| output.display().to_string())?;
    out.show(&json!({"module": output, "bytes": component.len()}), || {
        vec![format!("wrote {} ({} bytes)", output.display(), component.len())]
    })
}

fn tool(command: &mut Command) -> Result<Finished> {
    command.stderr(Stdio::inherit()).output().map_err(|error| {
        let name = command.get_program().display();
        match error.kind() {
            ErrorKind::NotFound => {
                anyhow!("`{name}` is not installed, or not on the PATH; install Rust with rustup")
            }
            _ => anyhow!("cannot run `{name}`: {error}"),
        }
    })
}
