//! Touching files in folders that the agent can write. No step of a path may be a link, so the agent
//! cannot send a read or a write elsewhere.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags, StatVfsMountFlags};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags};

/// Settings and secrets are small.
const BYTES_MAX: u64 = 8 << 20;
/// As many as Linux follows.
const LINKS_MAX: usize = 40;

pub(crate) fn open_in(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let mode = Mode::from_raw_mode(if flags.contains(OFlags::CREATE) { 0o644 } else { 0 });
    let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    Ok(rustix::fs::openat2(folder, path, flags, mode, ResolveFlags::NO_SYMLINKS)?)
}

pub(crate) fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    open_in(CWD, path, flags)
}

pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::from(open(path, OFlags::RDONLY | OFlags::NONBLOCK)?);
    let facts = file.metadata()?;
    if !facts.is_file() || facts.len() > BYTES_MAX {
        return Err(io::Error::other("it is not a small, plain file"));
    }
    let mut bytes = Vec::new();
    file.take(BYTES_MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn read_line(path: &Path) -> Option<String> {
    Some(String::from_utf8(read(path).ok()?).ok()?.trim_end().into())
}

pub(crate) fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    File::from(open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?).write_all(bytes)
}

/// Copies a file to a folder that the agent can write, and makes the folders on the way.
pub fn copy_if_absent(source: &Path, target: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(target.ancestors().take_while(|step| !exists(step)));
    let Some((file, folders)) = missing.split_first() else { return Ok(()) };
    folders.iter().rev().try_for_each(|folder| create_folder(folder))?;
    let mut source = File::open(source)?;
    let mut copy = File::from(open(file, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
    io::copy(&mut source, &mut copy)?;
    copy.set_modified(source.metadata()?.modified()?)
}

/// It stays the same file, and so keeps any cover.
pub(crate) fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::from(open(path, OFlags::WRONLY | OFlags::NONBLOCK)?);
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)
}

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let (folder, name) = parent_of(path)?;
    Ok(rustix::fs::mkdirat(folder, name, Mode::from_raw_mode(0o777))?)
}

pub(crate) fn remove(path: &Path, flags: AtFlags) -> io::Result<()> {
    let (folder, name) = parent_of(path)?;
    Ok(rustix::fs::unlinkat(folder, name, flags)?)
}

/// Gives it a name under which nothing loads it.
pub(crate) fn set_aside(path: &Path) -> io::Result<()> {
    let (folder, name) = parent_of(path)?;
    for number in 0.. {
        let mut new_name = OsString::from(name);
        new_name.push(".set-aside");
        if number > 0 {
            new_name.push(format!("-{number}"));
        }
        match rustix::fs::renameat_with(&folder, name, &folder, new_name, RenameFlags::NOREPLACE) {
            Err(rustix::io::Errno::EXIST) => {}
            result => return Ok(result?),
        }
    }
    Ok(())
}

pub(crate) fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether it is an empty folder, or a file that says nothing.
pub(crate) fn is_blank(path: &Path) -> bool {
    match std::fs::read_dir(path) {
        Ok(mut entries) => entries.next().is_none() && !path.is_symlink(),
        Err(_) => read(path).is_ok_and(|bytes| matches!(&*bytes, b"" | b".\n")),
    }
}

/// Each link that is followed to reach `path`, in order.
pub(crate) fn links_on_the_way(path: &Path) -> Vec<PathBuf> {
    let mut links = Vec::new();
    let mut path = path.to_owned();
    while links.len() < LINKS_MAX
        && let Some(link) = path.ancestors().filter(|step| step.is_symlink()).last()
        && let (Some(folder), Ok(target)) = (link.parent(), link.read_link())
        && let (Ok(rest), Ok(folder)) = (path.strip_prefix(link), folder.canonicalize())
    {
        links.push(folder.join(link.file_name().unwrap_or_default()));
        path = folder.join(target).components().chain(rest.components()).collect();
    }
    links
}

/// Whether the error says only that a path has gone, or now leads through a link.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}

/// Mounts a copy of `source` on `target`, and returns its top.
pub(crate) fn mount(source: &OwnedFd, target: &OwnedFd) -> io::Result<OwnedFd> {
    let tree = copy(source)?;
    attach(&tree, target)?;
    Ok(tree)
}

pub(crate) fn copy(source: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(source.as_fd(), "", flags)?)
}

pub(crate) fn attach(tree: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree.as_fd(), "", target.as_fd(), "", flags)?)
}

/// Adds `more` to the flags of the mount that `root` is the top of.
pub(crate) fn tighten_mount(root: &OwnedFd, more: MountFlags) -> io::Result<()> {
    let present = rustix::fs::fstatvfs(root)?.f_flag;
    let kept = StatVfsMountFlags::RDONLY
        | StatVfsMountFlags::NOSUID
        | StatVfsMountFlags::NODEV
        | StatVfsMountFlags::NOEXEC;
    // These four have the same values in both sets.
    let kept = MountFlags::from_bits_retain((present & kept).bits() as u32);
    Ok(rustix::mount::mount_remount(path_of(root), MountFlags::BIND | kept | more, "")?)
}

/// Leads to the open file itself, whatever has become of its name.
pub(crate) fn path_of(handle: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

fn parent_of(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((open(folder, OFlags::PATH | OFlags::DIRECTORY)?, name))
}
