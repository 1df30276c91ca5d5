//! A folder that holds all that an auditor needs, but the key that they must get for themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use oncegate_core::Digest;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::signed_root;
use crate::audit::{Entry, PAGE, Source, each_page, is_about_policy, parse};
use crate::base::files::{read_bytes, read_text, require_empty};
use crate::base::private::create_private_dir;
use crate::base::{Error, Result};
use crate::policy::PolicySource;

const FORMAT: u32 = 1;
const INDEX: &str = "export.json";
const LOG: &str = "log.jsonl";
const FILE_BYTES_MAX: usize = 1 << 30;
const LINE_BYTES_MAX: u64 = 64 << 20;
const PAGE_BYTES: usize = 8 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Index {
    format: u32,
    checkpoints: Vec<String>,
    /// Each version's module and configuration, which are in `policies` under those digests.
    policies: BTreeMap<Digest, [Digest; 2]>,
}

/// An exported log.
pub struct Export {
    folder: PathBuf,
    index: Index,
    /// With the number of lines that have been read.
    log: Mutex<(BufReader<File>, u64)>,
}

/// Writes the log up to its latest checkpoint, with its policies, to a new or empty folder. Returns
/// the number of records.
pub fn export(source: &dyn Source, folder: &Path) -> Result<u64> {
    require_empty(folder)?;
    create_private_dir(&folder.join("policies"))?;
    let write = |path: PathBuf, bytes: &[u8]| fs::write(&path, bytes).map_err(Error::file(&path));
    let (mut index, mut size) = (Index { format: FORMAT, ..Index::default() }, 0);
    signed_root::each(source, |claimed, note| {
        size = claimed;
        index.checkpoints.push(note);
    })?;
    let (path, mut versions) = (folder.join(LOG), BTreeSet::new());
    let mut log = BufWriter::new(File::create(&path).map_err(Error::file(&path))?);
    each_page(source, 0, size, |page| {
        for entry in page {
            if is_about_policy(&entry) {
                let record = parse(&entry)?;
                versions.extend(record.policy_version.filter(|_| record.decision.is_none()));
            }
            let written = serde_json::to_writer(&mut log, &entry).map_err(Into::into);
            written.and_then(|()| log.write_all(b"\n")).map_err(Error::file(&path))?;
        }
        Ok(())
    })?;
    log.flush().map_err(Error::file(&path))?;
    for version in versions {
        let policy = source.policy_source(version)?;
        let digests = [policy.module_digest(), Digest::of(&policy.config)];
        let [module, config] = policy_files(folder, digests);
        write(module, &policy.module).and(write(config, policy.config.as_bytes()))?;
        index.policies.insert(version, digests);
    }
    // Last, so that an export which broke off does not open.
    write(folder.join(INDEX), &serde_json::to_vec_pretty(&index).unwrap_or_default()).map(|()| size)
}

impl Export {
    /// Opens a folder that [`export`] wrote, and checks that its policies are whole.
    pub fn open(folder: &Path) -> Result<Self> {
        let (index, log) = (folder.join(INDEX), folder.join(LOG));
        let index: Index =
            serde_json::from_str(&read_text(&index, FILE_BYTES_MAX, "an export's index")?)
                .map_err(|error| {
                    Error::Invalid(format!("{} is damaged: {error}", index.display()))
                })?;
        if index.format != FORMAT {
            let message = format!(
                "the export has format version {}, and this Oncegate reads {FORMAT}",
                index.format
            );
            return Err(Error::Invalid(message));
        }
        let log = BufReader::new(File::open(&log).map_err(Error::file(&log))?);
        let export = Self { folder: folder.into(), index, log: Mutex::new((log, 0)) };
        export
            .index
            .policies
            .keys()
            .try_for_each(|version| export.policy_source(*version).map(drop))?;
        Ok(export)
    }
}

impl Source for Export {
    fn entries(&self, after: u64) -> Result<Vec<Entry>> {
        let (log, lines) = &mut *self.log.lock();
        let (mut page, mut bytes, mut line) = (Vec::new(), 0, Vec::new());
        let mut read = || {
            if *lines > after {
                *lines = log.rewind().map(|()| 0)?;
            }
            while page.len() < PAGE && bytes < PAGE_BYTES {
                line.clear();
                if log.take(LINE_BYTES_MAX).read_until(b'\n', &mut line)? == 0 {
                    break;
                }
                *lines += 1;
                if *lines > after {
                    bytes += line.len();
                    // Verifying then names the line as a changed record.
                    let (record, personal, hash) = (String::new(), String::new(), Digest([0; 32]));
                    page.push(serde_json::from_slice(&line).unwrap_or(Entry {
                        seq: *lines,
                        record,
                        personal,
                        hash,
                    }));
                }
            }
            Ok(())
        };
        read().map_err(Error::file(&self.folder.join(LOG))).map(|()| page)
    }

    fn checkpoints(&self, after: u64) -> Result<Vec<String>> {
        Ok(if after == 0 { self.index.checkpoints.clone() } else { Vec::new() })
    }

    fn policy_source(&self, version: Digest) -> Result<PolicySource> {
        let altered = || {
            Error::Invalid(format!(
                "the export's policy {version:.12} is missing or has been altered"
            ))
        };
        let [module, config] =
            policy_files(&self.folder, *self.index.policies.get(&version).ok_or_else(altered)?);
        let source = PolicySource::new(&read_text(&config, FILE_BYTES_MAX, "an export's file")?);
        let source = source.module(read_bytes(&module, FILE_BYTES_MAX, "an export's file")?);
        if source.version() == version { Ok(source) } else { Err(altered()) }
    }

    fn is_sealed(&self) -> bool {
        true
    }
}

fn policy_files(folder: &Path, [module, config]: [Digest; 2]) -> [PathBuf; 2] {
    [format!("{module}.wasm"), format!("{config}.toml")]
        .map(|name| folder.join("policies").join(name))
}
