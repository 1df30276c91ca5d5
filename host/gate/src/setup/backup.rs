//! Backups. A backup is a gate's directory that shares no file with its gate. It cannot know later
//! calls and charges, so nothing in it is open, and it is frozen.

use std::fs;
use std::path::{Component, Path, PathBuf};

use oncegate_core::Event;
use oncegate_ledger::{IfAbsent, Ledger};
use serde::Serialize;
use toml_edit::visit::Visit;
use toml_edit::{DocumentMut, Formatted};

use crate::base::files::{read_text, require_empty};
use crate::base::private::{create_private_dir, hide_contents_from_git, write_private};
use crate::base::{Error, Result};
use crate::gate::{Admin, open_ledger};
use crate::keys::{KEYS_FOLDER, SECRET_FILE};
use crate::settings::{self, BACKUP_MARK};

/// There from a backup's first write to its last, when it becomes [`BACKUP_MARK`].
const INCOMPLETE_MARK: &str = "backup.incomplete";
/// What a gate's directory holds besides its ledger, its archive and what its settings name.
const COPIED: [&str; 3] = [KEYS_FOLDER, "imports", "policy.toml"];

/// What a backup holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Backup {
    /// The length of its log.
    pub records: u64,
    /// Whether it has the gate's secret, without which it does not open.
    pub has_secret: bool,
}

impl Admin {
    /// Copies the gate as of one moment to a new or empty folder, while calls go on. The copy is on
    /// SQLite, and has the keys in the gate's directory and an archive of its own.
    pub fn back_up(&self, folder: impl AsRef<Path>) -> Result<Backup> {
        let folder = folder.as_ref();
        require_empty(folder)?;
        create_private_dir(folder)?;
        let label = format!("A backup of an Oncegate gate, made at {:.0}.\n", self.now());
        write_private(&folder.join(INCOMPLETE_MARK), label.as_bytes(), false)?;
        hide_contents_from_git(folder)?;
        self.copy_files(folder)?;

        let mut settings = self.settings().clone();
        settings.ledger = Default::default();
        let copy = open_ledger(folder, &settings, self.shared.clock.clone(), IfAbsent::Create)?;
        self.shared.ledger.back_up_to(&copy)?;
        self.shut_down(&copy)?;
        let lost = self.audit().copy_archive(&copy, folder)?;
        let records = copy.read(|txn| txn.next_seq())? - 1;
        drop(copy);

        write_private(&folder.join(BACKUP_MARK), label.as_bytes(), false)?;
        fs::remove_file(folder.join(INCOMPLETE_MARK)).map_err(Error::file(folder))?;
        match lost {
            None => Ok(Backup { records, has_secret: folder.join(SECRET_FILE).exists() }),
            Some(cause) => Err(Error::Conflict(format!(
                "the backup opens, but lacks a part of the archive: {cause}"
            ))),
        }
    }

    fn copy_files(&self, folder: &Path) -> Result<()> {
        let dir = &self.shared.dir;
        let file = dir.join(settings::FILE_NAME);
        let text =
            if file.exists() { read_text(&file, 1 << 20, "settings")? } else { String::new() };
        let not_toml = |_| Error::Invalid(format!("{} is not TOML", file.display()));
        let mut document: DocumentMut = text.parse().map_err(not_toml)?;
        // The backup must never open the live ledger.
        document.remove("ledger");
        write_private(&folder.join(settings::FILE_NAME), document.to_string().as_bytes(), false)?;

        let mut named = Paths(vec![self.settings().signing.key_file.clone()]);
        named.visit_document(&document);
        let is_inside = |path: &&PathBuf| {
            path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let files = named.0.iter().filter(is_inside).filter(|path| dir.join(path).is_file());
        for path in COPIED.iter().map(Path::new).chain(files.map(PathBuf::as_path)) {
            copy_tree(&dir.join(path), &folder.join(path))?;
        }
        Ok(())
    }

    /// Voids all that the gate may use up after this moment, and freezes the copy.
    fn shut_down(&self, copy: &Ledger) -> Result<()> {
        let mut freeze = self.own_record(Event::Freeze);
        freeze.personal.note = Some(format!(
            "restored from a backup of {:.0}, which knows no later call, charge or revocation; \
             put those right, and then run `oncegate thaw`",
            freeze.ts
        ));
        Ok(copy.commit(move |txn| txn.shut_down(&freeze))?)
    }
}

pub(super) fn require_complete(dir: &Path) -> Result<()> {
    if dir.join(INCOMPLETE_MARK).exists() {
        return Err(Error::Invalid(format!(
            "{} is an incomplete backup, which broke off or is still being made; use another",
            dir.display()
        )));
    }
    Ok(())
}

/// Every string of the settings, since any may name a file.
struct Paths(Vec<PathBuf>);

impl Visit<'_> for Paths {
    fn visit_string(&mut self, text: &Formatted<String>) {
        self.0.push(text.value().into());
    }
}

/// Follows links, and passes over what does not exist.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        to.parent().map_or(Ok(()), create_private_dir)?;
        let bytes = zeroize::Zeroizing::new(fs::read(from).map_err(Error::file(from))?);
        write_private(to, &bytes, false)?;
        // A server's program may be among them.
        #[cfg(unix)]
        keep_executable(from, to).map_err(Error::file(to))?;
    } else if from.is_dir() {
        for entry in from.read_dir().map_err(Error::file(from))? {
            let name = entry.map_err(Error::file(from))?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}

#[cfg(unix)]
fn keep_executable(from: &Path, to: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mode = 0o600 | from.metadata()?.permissions().mode() & 0o100;
    fs::set_permissions(to, fs::Permissions::from_mode(mode))
}
