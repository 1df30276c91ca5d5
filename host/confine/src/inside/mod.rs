//! All that the program sees beside its project: the system, toolchains, a home folder and variables.

mod home;
mod toolchains;
mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use home::Home;
pub(crate) use toolchains::toolchains;
pub(crate) use variables::variables;

/// Inside, the gate's own files are here, read-only. `bin` has the `oncegate` command.
pub const OWN_FOLDER: &str = "/run/oncegate";
pub(crate) const SYSTEM: [&str; 13] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/home/linuxbrew/.linuxbrew",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
];

/// Bubblewrap's options for each place inside. A folder comes before what is in it.
#[derive(Default)]
pub(crate) struct Layout(BTreeMap<PathBuf, Mount>);

enum Mount {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    Link(PathBuf),
    Empty,
}

impl Layout {
    pub(crate) fn of_system() -> Self {
        let mut layout = Self::default();
        for folder in SYSTEM.map(Path::new) {
            match folder.read_link() {
                Ok(target) => drop(layout.0.insert(folder.into(), Mount::Link(target))),
                Err(_) if folder.exists() => layout.read_only(folder, folder),
                Err(_) => {}
            }
        }
        layout
    }

    pub(crate) fn read_only(&mut self, source: &Path, target: &Path) {
        self.0.insert(target.into(), Mount::ReadOnly(source.into()));
    }

    pub(crate) fn writable(&mut self, source: &Path, target: &Path) {
        self.0.insert(target.into(), Mount::Writable(source.into()));
    }

    /// Shows `path` read-only where it is, unless it can be seen already.
    pub(crate) fn show(&mut self, path: &Path) {
        if !self.shows(path) {
            self.read_only(path, path);
        }
    }

    pub(crate) fn hide(&mut self, folder: &Path) {
        if self.shows(folder) {
            self.0.insert(folder.into(), Mount::Empty);
        }
    }

    /// Whether `path` inside is the same as outside.
    pub(crate) fn shows(&self, path: &Path) -> bool {
        match path.ancestors().find_map(|step| self.0.get_key_value(step)) {
            Some((target, Mount::ReadOnly(source) | Mount::Writable(source))) => source == target,
            Some((_, Mount::Link(_))) => true,
            Some((_, Mount::Empty)) | None => false,
        }
    }

    /// The places that are the same inside as outside.
    pub(crate) fn shown(&self) -> Vec<PathBuf> {
        self.0.keys().filter(|place| self.shows(place)).cloned().collect()
    }

    /// Bubblewrap makes the folders on the way to a mount, and a link that an earlier run has left in a
    /// cache would have it make them elsewhere.
    pub(crate) fn remove_links_on_the_way(&self) {
        for target in self.0.keys() {
            let around = target.ancestors().skip(1).find_map(|step| self.0.get_key_value(step));
            if let Some((top, Mount::Writable(source))) = around.filter(|(top, _)| !self.shows(top))
            {
                let mut step = source.clone();
                for name in target.strip_prefix(top).into_iter().flatten() {
                    step.push(name);
                    if step.is_symlink() {
                        _ = crate::place::remove(&step, rustix::fs::AtFlags::empty());
                    }
                }
            }
        }
    }

    pub(crate) fn options(&self) -> Vec<OsString> {
        let mut options = Vec::from(["--proc", "/proc", "--dev", "/dev"].map(OsString::from));
        for (target, mount) in &self.0 {
            let (option, source) = match mount {
                Mount::ReadOnly(source) => ("--ro-bind", Some(source)),
                Mount::Writable(source) => ("--bind", Some(source)),
                Mount::Link(source) => ("--symlink", Some(source)),
                Mount::Empty => ("--tmpfs", None),
            };
            options.push(option.into());
            options.extend(source.into_iter().chain([target]).map(Into::into));
        }
        // A write elsewhere fails, instead of being lost.
        options.extend(["--remount-ro", "/"].map(Into::into));
        options
    }
}

/// What in `folder` only its owner or group may read, as the passwords and host keys in `/etc`.
pub(crate) fn private_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        match entry.metadata() {
            Ok(facts) if facts.permissions().mode() & 0o004 == 0 => found.push(entry.path()),
            Ok(facts) if facts.is_dir() => private_files(&entry.path(), found),
            _ => {}
        }
    }
}
