//! What a module compiled to, and what it made of a configuration, kept for the next process. A hook
//! is one process for each call, and would otherwise spend most of its time on those two.

use std::fs::{self, DirBuilder, TryLockError};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use oncegate_core::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmtime::Engine;
use wasmtime::component::Component;

/// Of each kind. The oldest go first.
const FILES_MAX: usize = 256;
const BYTES_MAX: u64 = 512 << 20;
const PATIENCE: Duration = Duration::from_secs(60);
const SUM_EXTENSION: &str = "crc32";

/// Whatever cannot be read or written here is worked out again.
pub(crate) struct Cache(pub(crate) PathBuf);

impl Cache {
    #[expect(unsafe_code, reason = "loading compiled code has no safe form")]
    pub(crate) fn component(&self, engine: &Engine, module: Digest) -> Option<Component> {
        let path = self.component_path(engine, module);
        let sum = fs::read(path.with_extension(SUM_EXTENSION)).ok()?;
        if sum != checksum(&mut fs::File::open(&path).ok()?).ok()? {
            return None;
        }
        // SAFETY: only the gate's account may write to the folder, and `keep` puts nothing at this
        // path but a whole, synced file that wasmtime made, which is never changed afterwards.
        unsafe {
            // A file system that is mounted `noexec` cannot be mapped as code.
            Component::deserialize_file(engine, &path)
                .or_else(|_| Component::deserialize(engine, fs::read(&path)?))
                .ok()
        }
    }

    /// Whoever holds this compiles, and the others find the result. It is given up after a while, since
    /// its holder may have been stopped. Modules share 16 of them, so that none need be removed.
    pub(crate) fn turn_to_compile(&self, module: Digest) -> Option<fs::File> {
        let folder = self.0.join("turns");
        create_private(&folder).ok()?;
        let turn = fs::File::create(folder.join(format!("{:.1}", module.to_string()))).ok()?;
        let began = Instant::now();
        while matches!(turn.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < PATIENCE
        {
            std::thread::sleep(Duration::from_millis(20));
        }
        Some(turn)
    }

    pub(crate) fn keep_component(&self, component: &Component, module: Digest) {
        let path = self.component_path(component.engine(), module);
        if let Ok(bytes) = component.serialize()
            && let Ok(sum) = checksum(&mut &bytes[..])
        {
            _ = keep(&path, &bytes).and_then(|()| keep(&path.with_extension(SUM_EXTENSION), &sum));
        }
    }

    /// A module is a pure function, so `key` need only cover all that it was given.
    pub(crate) fn loaded<Answer: DeserializeOwned>(&self, key: Digest) -> Option<Answer> {
        let bytes = fs::read(self.loaded_path(key)).ok()?;
        let (sum, answer) = bytes.split_first_chunk()?;
        (Digest::of_parts(&[&key.0, answer]).0 == *sum)
            .then(|| postcard::from_bytes(answer).ok())?
    }

    pub(crate) fn keep_loaded(&self, key: Digest, loaded: &impl Serialize) {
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

/// Wasmtime runs damaged code as it finds it. Every hook waits for this check, so it is a quick one.
fn checksum(source: &mut impl Read) -> io::Result<[u8; 4]> {
    let mut hasher = crc32fast::Hasher::new();
    let mut block = vec![0; 64 << 10];
    loop {
        let length = source.read(&mut block)?;
        match block.get(..length) {
            None | Some([]) => return Ok(hasher.finalize().to_le_bytes()),
            Some(bytes) => hasher.update(bytes),
        }
    }
}

fn keep(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_private(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    prune(folder)
}

fn create_private(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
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
        if newer >= FILES_MAX || newer > 1 && total > BYTES_MAX {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
