//! Hashes the built-in module, so that no process has to when it starts.

use std::path::PathBuf;

use sha2::{Digest, Sha256};

const MODULE: &str = "assets/rules.wasm";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed={MODULE}");
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default());
    std::fs::write(folder.join("rules.sha256"), Sha256::digest(std::fs::read(MODULE)?))
}
