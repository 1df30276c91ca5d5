//! Covering paths inside with mounts.
//!
//! Each of the project's folders is mounted three times on the same spot, and the program sees only
//! the top one. The lowest is where copies come from. The middle one takes the *pins*: Linux refuses
//! to rename or remove what is a mount point in any layer, and a pin down there does not stop the
//! program from moving files between folders, as a mount on top would.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, FileType, OFlags, StatxFlags};
use rustix::mount::MountFlags;
use rustix::thread::UnshareFlags;

use crate::channel::{Cover, CoverKind};
use crate::inside::OWN_FOLDER;
use crate::place::{self, attach, copy, mount};

#[derive(Default)]
pub(super) struct Mounts {
    layers: Vec<Layers>,
    covered: HashSet<PathBuf>,
}

struct Layers {
    folder: PathBuf,
    source: OwnedFd,
    pins: OwnedFd,
    top: OwnedFd,
}

impl Mounts {
    pub(super) fn prepare(folders: Vec<OsString>) -> Result<Self> {
        // Bubblewrap's own mounts are then locked, even against the keeper.
        rustix::thread::unshare(UnshareFlags::NEWNS).context("no mount may be made inside")?;
        let mut mounts = Self::default();
        for folder in folders.into_iter().map(PathBuf::from) {
            let source = place::open(&folder, OFlags::PATH)?;
            // Both are copied first, since a later copy would bring the earlier one along.
            let pins = copy(&source)?;
            let top = copy(&source)?;
            attach(&pins, &source)?;
            attach(&top, &pins)?;
            let seen = place::open(&folder, OFlags::PATH)?;
            ensure!(
                mount_of(&seen)? == mount_of(&top)?,
                "covers in {} would not show",
                folder.display()
            );
            mounts.layers.push(Layers { folder, source, pins, top });
        }
        Ok(mounts)
    }

    pub(super) fn cover_all(&mut self, mut covers: Vec<Cover>) -> Result<()> {
        // A folder's cover hides earlier ones in it. Of two for one path, the one that hides counts.
        covers.sort_by_cached_key(|cover| {
            let hides = matches!(cover.kind, CoverKind::Empty | CoverKind::StandIn(_));
            (PathBuf::from(&cover.path), !hides)
        });
        for Cover { path, kind } in covers {
            match self.cover(Path::new(&path), kind) {
                // Wherever it has gone, the gate is told of that too.
                Err(error) if place::is_gone(&error) => {}
                result => result.with_context(|| format!("cannot cover {}", path.display()))?,
            }
        }
        Ok(())
    }

    fn cover(&mut self, path: &Path, kind: CoverKind) -> io::Result<()> {
        let mut all = self.layers.iter();
        let found = all.find_map(|layers| Some((layers, path.strip_prefix(&layers.folder).ok()?)));
        let target = match found {
            Some((layers, rest)) => place::open_in(&layers.top, rest, OFlags::PATH)?,
            None => place::open(path, OFlags::PATH)?,
        };
        let file_type = FileType::from_raw_mode(rustix::fs::fstat(&target)?.st_mode);
        let kind = if file_type == FileType::Symlink { CoverKind::Pinned } else { kind };
        let is_done = self.covered.contains(path) && is_mounted_on(&target)?;
        let stand_in = |name: &str| {
            let path = Path::new(OWN_FOLDER).join("stand-ins").join(name);
            // One that is missing must not pass for a path that has gone.
            place::open(&path, OFlags::PATH).map_err(io::Error::other)
        };
        let source = match (kind, found) {
            _ if is_done => None,
            (CoverKind::Empty | CoverKind::StandIn(_), _) if file_type == FileType::Directory => {
                Some(stand_in("folder")?)
            }
            (CoverKind::Shelter(number), _) => Some(stand_in(&format!("{number}.d"))?),
            (CoverKind::Empty, _) => Some(stand_in("file")?),
            (CoverKind::StandIn(number), _) => Some(stand_in(&number.to_string())?),
            (CoverKind::ReadOnly | CoverKind::Writable, Some((layers, rest))) => {
                Some(place::open_in(&layers.source, rest, OFlags::PATH)?)
            }
            _ => None,
        };
        if let Some(source) = source {
            let mounted = mount(&source, &target)?;
            if kind == CoverKind::ReadOnly {
                place::tighten_mount(&mounted, MountFlags::RDONLY)?;
            }
            self.covered.insert(path.into());
        }
        match found {
            Some((layers, rest)) if kind == CoverKind::Pinned => layers.pin(rest),
            Some((layers, rest)) => layers.pin(rest.parent().unwrap_or(rest)),
            None => Ok(()),
        }
    }
}

impl Layers {
    /// Pins each step of `path`.
    fn pin(&self, path: &Path) -> io::Result<()> {
        let mut step = PathBuf::new();
        for name in path {
            step.push(name);
            let target = place::open_in(&self.pins, &step, OFlags::PATH)?;
            if !is_mounted_on(&target)? {
                mount(&place::open_in(&self.source, &step, OFlags::PATH)?, &target)?;
            }
        }
        Ok(())
    }
}

fn mount_of(place: &OwnedFd) -> io::Result<u64> {
    Ok(rustix::fs::statx(place, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}

fn is_mounted_on(place: &OwnedFd) -> io::Result<bool> {
    let facts = rustix::fs::statx(place, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    Ok(facts.stx_attributes & libc::STATX_ATTR_MOUNT_ROOT as u64 != 0)
}
