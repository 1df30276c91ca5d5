//! What a module compiled to, and what it made of a configuration, kept for the next process. A hook
//! is one process for each call, and would otherwise spend most of its time on those two.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};

use std::path::{Path, PathBuf};

use oncegate_core::Digest;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::contract::guest::Loaded;

/// Of each kind. The oldest go first.
const FILES_MAX: usize = 256;
const BYTES_MAX: u64 = 512 << 20;

/// Whatever cannot be read or written here is worked out again.
pub(crate) struct Cache(pub(crate) PathBuf);

impl Cache {
    #[expect(unsafe_code, reason = "loading compiled code has no safe form")]
    pub(crate) fn component(&self, engine: &Engine, module: Digest) -> Option<Component> {
        let path = self.component_path(engine, module);
        // SAFETY: only the gate's account may write to the folder, and `keep` puts nothing at this
        // path but a whole, synced file that wasmtime made, which is never changed afterwards.
        unsafe {
            // A file system that is mounted `noexec` cannot be mapped as code.
            Component::deserialize_file(engine, &path)
                .or_else(|_| Component::deserialize(engine, fs::read(&path)?))
                .ok()
        }
    }

    pub(crate) fn keep_component(&self, component: &Component, module: Digest) {
        if let Ok(bytes) = component.serialize() {
            _ = keep(&self.component_path(component.engine(), module), &bytes);
        }
    }

    /// A module is a pure function, so `key` need only cover all that it was given.
    pub(crate) fn loaded(&self, key: Digest) -> Option<Loaded> {
        let bytes = fs::read(self.loaded_path(key)).ok()?;
        let (sum, answer) = bytes.split_first_chunk()?;
        (Digest::of_parts(&[&key.0, answer]).0 == *sum)
            .then(|| postcard::from_bytes(answer).ok())?
    }

    pub(crate) fn keep_loaded(&self, key: Digest, loaded: &Loaded) {
        if let Ok(answer) = postcard::to_allocvec(loaded) {
            let sum = Digest::of_parts(&[&key.0, &answer]);
            _ = keep(&self.loaded_path(key), &[&sum.0[..], &answer].concat());
        }
    }

    fn component_path(&self, engine: &Engine, module: Digest) -> PathBuf {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let compiler = hasher.hash_one(engine.precompile_compatibility_hash());
        self.0.join(format!("compiled/{module}-{compiler:016x}"))
    }

    fn loaded_path(&self, key: Digest) -> PathBuf {
        self.0.join(format!("loaded/{key}"))
    }
}

fn keep(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    prune(folder)
}

fn prune(folder: &Path) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in folder.read_dir()?.flatten() {
        let about = entry.metadata()?;
        files.push((about.modified()?, about.len(), entry.path()));
    }
    files.sort();
    let mut total = 0;
    for (newer, (_, bytes, path)) in files.iter().rev().enumerate() {
        total += bytes;
        if newer >= FILES_MAX || newer > 0 && total > BYTES_MAX {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
