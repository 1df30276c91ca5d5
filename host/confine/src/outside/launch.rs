//! The last steps before a command outside, which only its own process can take.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use rustix::fs::OFlags;
use rustix::mount::MountFlags;
use rustix::thread::{CapabilityFlags, CapabilitySets};

use crate::git::shelter;
use crate::place;

pub(crate) const ROLE: &str = "--as-outside";
/// In a user namespace root's files seem to be nobody's, and `ssh` refuses such settings.
const SSH_SETTINGS: &str = "/etc/ssh/ssh_config.d";

/// Has `command`, which is bubblewrap, start this binary with the whole disk as it is, and `git_folder` as a mount of its own.
pub(super) fn in_namespace(
    mut command: Command,
    git_folder: &Path,
    scratch: &Path,
) -> Result<Command> {
    command.args([
        "--unshare-user",
        "--cap-add",
        "CAP_SYS_ADMIN",
        "--die-with-parent",
        "--dev-bind",
        "/",
        "/",
    ]);
    command.arg("--bind").args([git_folder, git_folder]);
    // The user's hooks are often links, and are read-only inside.
    let hooks = git_folder.join("hooks");
    if hooks.is_dir() && !hooks.is_symlink() {
        command.arg("--bind").args([&hooks, &hooks]);
    }
    if let Ok(files) = std::fs::read_dir(SSH_SETTINGS) {
        let copies = scratch.join("ssh");
        std::fs::create_dir(&copies)?;
        for file in files.flatten() {
            _ = std::fs::copy(file.path(), copies.join(file.file_name()));
        }
        command.arg("--ro-bind").arg(copies).arg(SSH_SETTINGS);
    }
    command.arg(std::env::current_exe()?);
    Ok(command)
}

/// Takes a Git folder in which no link is to be followed, or an empty word; the folder to start in; and
/// the command.
pub(crate) fn launch(words: &[OsString]) -> Result<()> {
    let [git_folder, cwd, program, arguments @ ..] = words else { bail!("a word is missing") };
    if !git_folder.is_empty() {
        let git_folder = Path::new(git_folder);
        // That link is the gate's own, and a program that is not Git may need it.
        if let Some(folder) = shelter::of(git_folder) {
            let link = place::open(&git_folder.join(shelter::NAME), OFlags::PATH)?;
            place::mount(&place::open(&folder.join(shelter::NAME), OFlags::PATH)?, &link)?;
        }
        let mount = place::open(git_folder, OFlags::PATH)?;
        place::tighten_mount(&mount, MountFlags::NOSYMFOLLOW).context("links cannot be closed")?;
        let none = CapabilityFlags::empty();
        let sets = CapabilitySets { inheritable: none, ..rustix::thread::capabilities(None)? };
        rustix::thread::set_capabilities(None, sets)?;
    }
    let cwd = place::open(Path::new(cwd), OFlags::PATH | OFlags::DIRECTORY)
        .context("its folder has gone")?;
    rustix::process::fchdir(cwd)?;
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::Kill))?;
    Err(Command::new(program).args(arguments).exec())
        .with_context(|| format!("cannot start {}", program.display()))
}
