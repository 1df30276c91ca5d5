//! Where the archive's files are: a folder, or a bucket in S3-compatible storage.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

#[cfg(feature = "s3")]
use super::bucket::Bucket;
use crate::base::private::create_private_dir;
use crate::base::{Error, Result};

pub(super) enum Place {
    Folder(PathBuf),
    #[cfg(feature = "s3")]
    Bucket(Box<Bucket>),
}

impl Place {
    /// A relative path starts at `dir`.
    pub(super) fn parse(text: &str, dir: &Path) -> Result<Self> {
        match text.split_once("://") {
            None => Ok(Self::Folder(std::path::absolute(dir.join(text)).map_err(Error::file(text.as_ref()))?)),
            #[cfg(feature = "s3")]
            Some(("s3", _)) => Ok(Self::Bucket(Box::new(Bucket::parse(text)?))),
            Some(_) => Err(Error::Invalid("an archive's place is a folder or, in a build with the Cargo feature `s3`, s3://BUCKET/PREFIX".into())),
        }
    }

    /// What names it from any working folder and in any environment. It holds no secret.
    pub(super) fn to_text(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.address.clone(),
        }
    }

    /// What names one of its files.
    pub(super) fn address_of(&self, name: &str) -> String {
        match self {
            Self::Folder(folder) => folder.join(name).display().to_string(),
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => format!("{name} in {}", bucket.address),
        }
    }

    /// The names of its files.
    pub(super) fn list(&self) -> Result<Vec<String>> {
        match self {
            Self::Folder(folder) => {
                let names = |folder: PathBuf| {
                    let files = folder.read_dir()?;
                    files.map(|file| Ok(file?.file_name().to_string_lossy().into())).collect()
                };
                Ok(unless_absent(folder.clone(), names)?.unwrap_or_default())
            }
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.list(),
        }
    }

    pub(super) fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Folder(folder) => {
                create_private_dir(folder)?;
                // Under its own name, so that what a kill leaves is a file that the ledger lists.
                write_in_place(&folder.join(name), bytes)
            }
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.write(name, bytes),
        }
    }

    pub(super) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Folder(folder) => unless_absent(folder.join(name), std::fs::read),
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.read(name),
        }
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        match self {
            Self::Folder(folder) => {
                unless_absent(folder.join(name), std::fs::remove_file).map(drop)
            }
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.remove(name),
        }
    }
}

fn write_in_place(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut options = std::fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create_new(true).open(path)?;
        std::io::Write::write_all(&mut file, bytes)?;
        file.sync_all()?;
        // Windows cannot open a folder so.
        let mut folders = path.ancestors().skip(1).take(2).filter(|_| cfg!(unix));
        folders.try_for_each(|folder| std::fs::File::open(folder)?.sync_all())
    };
    write().map_err(Error::file(path))
}

fn unless_absent<T>(path: PathBuf, act: fn(PathBuf) -> std::io::Result<T>) -> Result<Option<T>> {
    match act(path.clone()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        done => done.map(Some).map_err(Error::file(&path)),
    }
}
