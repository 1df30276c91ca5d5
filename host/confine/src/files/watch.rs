//! Keeping the covers up while the program runs. A mount is lost when its file is replaced from
//! outside, and a new file has none.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{ReadFlags, Reader};

use super::scan::{Finding, Scan, is_git_folder};
use super::survey::Survey;
use super::sweep::Sweep;
use crate::channel::{Cover, CoverKind, Keeper, Order};
use crate::place;

/// Long enough for an editor to write a file that it has just moved away.
const TICK: Duration = Duration::from_millis(250);

pub(crate) struct Watch<'w> {
    survey: &'w mut Survey,
    keeper: Arc<Keeper>,
    /// The read-only folders inside.
    shown: Vec<PathBuf>,
    /// The reserved places that were missing at the last tick.
    missing: Vec<PathBuf>,
}

#[derive(Default)]
struct Changes {
    appeared: BTreeSet<PathBuf>,
    written: BTreeSet<PathBuf>,
    removed: BTreeSet<PathBuf>,
    /// The kernel has dropped some.
    is_partial: bool,
}

impl<'w> Watch<'w> {
    pub(crate) fn new(survey: &'w mut Survey, keeper: Arc<Keeper>, shown: Vec<PathBuf>) -> Self {
        Self { survey, keeper, shown, missing: Vec::new() }
    }

    /// Until `stop` is closed at its other end.
    pub(crate) fn keep_up(&mut self, stop: &UnixStream) -> Result<()> {
        let mut ticked = Instant::now();
        loop {
            let mut sources = [
                PollFd::new(stop, PollFlags::IN),
                PollFd::new(&self.survey.changes, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut sources, TICK.as_millis() as i32)
            })?;
            if !sources[0].revents().is_empty() {
                return Ok(());
            }
            let changes = self.read_changes();
            self.answer(&changes)?;
            if ticked.elapsed() >= TICK {
                self.hide_sockets()?;
                self.restore_missing()?;
                ticked = Instant::now();
            }
        }
    }

    /// A socket can be reached through a read-only mount. Those that are made inside are not in this
    /// list, which is of the network outside.
    pub(crate) fn hide_sockets(&self) -> Result<()> {
        let table = std::fs::read("/proc/net/unix")?;
        let table = String::from_utf8_lossy(&table);
        let named =
            BTreeSet::from_iter(table.lines().filter_map(|line| line.get(line.find(" /")? + 1..)));
        let is_visible = |path: &PathBuf| {
            (self.survey.project.holds(path) || self.shown.iter().any(|top| path.starts_with(top)))
                && path.metadata().is_ok_and(|facts| facts.file_type().is_socket())
        };
        let sockets = named.into_iter().flat_map(std::fs::canonicalize).filter(is_visible);
        self.cover(sockets.map(|path| Cover::new(path, CoverKind::Empty)).collect())
    }

    fn read_changes(&mut self) -> Changes {
        let mut changes = Changes::default();
        let mut buffer = [MaybeUninit::uninit(); 64 << 10];
        let mut reader = Reader::new(&self.survey.changes, &mut buffer);
        while let Ok(event) = reader.next() {
            let kinds = event.events();
            changes.is_partial |= kinds.contains(ReadFlags::QUEUE_OVERFLOW);
            if kinds.contains(ReadFlags::IGNORED) {
                self.survey.watched.remove(&event.wd());
            }
            if let Some((folder, name)) =
                self.survey.watched.get(&event.wd()).zip(event.file_name())
            {
                let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                if kinds.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::MOVED_TO) {
                    changes.written.insert(path.clone());
                }
                if kinds.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                    changes.appeared.insert(path);
                } else if kinds.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
                    changes.removed.insert(path);
                }
            }
            // One read at a time, so that a flood of changes delays no cover.
            if reader.is_buffer_empty() {
                break;
            }
        }
        changes
    }

    fn answer(&mut self, changes: &Changes) -> Result<()> {
        let is_among = |path: &Path, tops: &BTreeSet<PathBuf>| {
            changes.is_partial || path.ancestors().any(|step| tops.contains(step))
        };
        let standing =
            self.survey.standing.iter().filter(|(path, _)| is_among(path, &changes.appeared));
        let mut covers = Vec::from_iter(standing.map(|(path, kind)| Cover::new(path, *kind)));
        let mut findings = if changes.is_partial { self.survey.scan(None)? } else { Vec::new() };
        let rewritten =
            Vec::from_iter(changes.written.intersection(&self.survey.checkouts).cloned());
        for path in changes.appeared.iter().chain(&rewritten) {
            findings.extend(self.survey.scan(Some(path))?);
        }
        // The program makes sockets and pipes of its own.
        if findings.extract_if(.., |(finding, _)| *finding == Finding::Special).count() > 0 {
            self.hide_sockets()?;
        }
        let closed = self.survey.close(&findings)?;
        covers.extend(closed.iter().cloned());
        self.cover(covers)?;

        let placeholders = &self.survey.record.placeholders;
        let lost = self.survey.reserved.keys().filter(|path| {
            placeholders.contains(path.as_os_str()) && is_among(path, &changes.removed)
        });
        self.restore(Vec::from_iter(lost.cloned()))?;
        let closed = closed.iter().map(|cover| Path::new(&cover.path));
        for path in BTreeSet::from_iter(closed.chain(changes.written.iter().map(PathBuf::as_path)))
        {
            self.refresh_stand_in(path)?;
        }
        self.sweep(findings, changes);
        Ok(())
    }

    fn refresh_stand_in(&mut self, path: &Path) -> Result<()> {
        let survey = &mut *self.survey;
        if !survey.stand_ins.has(path) {
            return Ok(());
        }
        let mut all = survey.repositories.iter();
        if let Some((repository, before)) =
            all.find(|(one, _)| one.common_dir.join("config") == path)
        {
            if let Ok(settings) = survey.git.settings(Some(repository)) {
                survey.show_settings(repository, &settings)?;
                let harmless = settings.harmless();
                let is_doubtful = |one: &&_| !before.0.contains(one) && !harmless.0.contains(one);
                for setting in settings.0.iter().filter(is_doubtful) {
                    let key = crate::git::without_sign_in(&setting.key);
                    let note = format!(
                        "{key} was set in {} during the run; check it unless you did that",
                        path.display()
                    );
                    survey.notes.insert(note);
                }
            }
        } else if let Some(repository) = survey.repository_of(path).cloned()
            && !survey.standing.contains_key(path)
        {
            _ = survey.stand_ins.fill_tracked(&survey.git, &repository, &[path]);
            survey.stand_ins.fill_if_committed(&survey.git, &repository, path);
        }
        Ok(())
    }

    fn sweep(&mut self, mut findings: Vec<(Finding, PathBuf)>, changes: &Changes) {
        // A pointer may still be being written.
        findings.retain(|(finding, _)| matches!(finding, Finding::LinkInGit | Finding::GitFolder));
        for path in changes.written.iter().chain(&changes.appeared) {
            let mut steps = path.ancestors().take(2);
            let loaded =
                ["config", "config.worktree", "commondir", "hooks", "objects", "refs", "HEAD"];
            let file = steps.find(|step| loaded.iter().any(|name| step.ends_with(name)));
            if let Some(folder) = file.and_then(Path::parent)
                && is_git_folder(|name| place::exists(&folder.join(name)))
            {
                findings.push((Finding::GitFolder, folder.into()));
            }
        }
        findings.dedup();
        let Survey { project, lists, record, git, notes, .. } = &mut *self.survey;
        let mut sweep =
            Sweep { scan: Scan { project, lists, is_thorough: false }, record, git, notes };
        for (finding, path) in findings.iter().filter(|(_, path)| project.holds(path)) {
            sweep.of_git(*finding, path);
        }
    }

    fn restore_missing(&mut self) -> Result<()> {
        let missing = Vec::from_iter(
            self.survey.reserved.keys().filter(|path| !place::exists(path)).cloned(),
        );
        let mut still = std::mem::replace(&mut self.missing, missing);
        still.retain(|path| self.missing.contains(path));
        self.restore(still)
    }

    fn restore(&mut self, mut paths: Vec<PathBuf>) -> Result<()> {
        let survey = &mut *self.survey;
        // A worktree that was removed from outside stays so.
        paths.retain(|path| {
            let is_gone = |top: &PathBuf| path.starts_with(top) && !place::exists(top);
            !survey.project.folders.iter().any(is_gone)
                && !survey
                    .repositories
                    .iter()
                    .any(|(one, _)| is_gone(&one.tree) || is_gone(&one.git_dir))
        });
        if paths.is_empty() {
            return Ok(());
        }
        let _turn = survey.hold.turn()?;
        survey.record = survey.hold.read()?.unwrap_or_default();
        // Whatever has taken a placeholder's place may have come from inside.
        for path in paths.iter().filter(|path| place::exists(path)) {
            survey.record.known.remove(path.as_os_str());
        }
        survey.make_placeholders(&paths)?;
        let kinds =
            paths.iter().filter_map(|path| Some(Cover::new(path, *survey.standing.get(path)?)));
        let covers = kinds.collect();
        self.cover(covers)
    }

    fn cover(&self, covers: Vec<Cover>) -> Result<()> {
        if !covers.is_empty() {
            self.keeper.ask(&Order::Cover(covers), &[])?;
        }
        Ok(())
    }
}
