//! Keeping the covers up while the program runs. A mount is lost when its file is replaced from
//! outside, and a new file has none. All that can wait, and all that starts Git, is left to other threads.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{ReadFlags, Reader};

use super::patrol::{News, Patrol};
use super::refresh::{self, Original, Stale};
use super::scan::Finding;
use super::survey::Survey;
use crate::channel::{Cover, CoverKind, Keeper, Order};
use crate::git::{Repository, shelter};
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

/// The threads that do the slower work.
struct Helpers {
    patrol: Sender<News>,
    refresh: Sender<Stale>,
}

/// Tells them to stop when it is dropped, as in a panic.
struct Over<'o>(&'o AtomicBool);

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
        let Survey { project, git, hold, .. } = &*self.survey;
        let patrol =
            Patrol { project: project.clone(), git: git.clone(), state: hold.folder.clone() };
        let patrol = &patrol;
        let is_over = &AtomicBool::new(false);
        let (news, unread) = mpsc::channel();
        let findings = std::mem::take(&mut self.survey.suspects);
        _ = news.send(News { findings, paths: BTreeSet::new() });
        let (stale, unrefreshed) = mpsc::channel();
        let mut notes = BTreeSet::new();
        let watched = std::thread::scope(|scope| {
            let notes = &mut notes;
            let over = Over(is_over);
            scope.spawn(move || refresh::keep_up(&patrol.git, &unrefreshed, is_over));
            let patrolling = scope.spawn(move || patrol.keep_up(&unread, is_over, notes));
            let watched = self.follow(stop, &Helpers { patrol: news, refresh: stale });
            drop(over);
            let patrolled = patrolling.join().map_err(|_| anyhow!("the sweep has crashed"));
            patrolled?.and(watched)
        });
        self.survey.notes.extend(notes);
        watched
    }

    fn follow(&mut self, stop: &UnixStream, helpers: &Helpers) -> Result<()> {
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
            self.answer(changes, helpers)?;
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
        self.hide_sockets_among(&[])
    }

    /// Of one with a relative name, the list does not say where it is. It may be one of `new`.
    fn hide_sockets_among(&self, new: &[PathBuf]) -> Result<()> {
        let table = std::fs::read("/proc/net/unix")?;
        let table = String::from_utf8_lossy(&table);
        let names = table.lines().filter_map(|line| line.split_whitespace().nth(7).zip(Some(line)));
        let names =
            names.filter_map(|(start, line)| line.get(line.find(&format!(" {start}"))? + 1..));
        let (named, relative): (BTreeSet<_>, _) =
            names.map(Path::new).partition(|name| name.is_absolute());
        let is_visible = |path: &PathBuf| {
            (self.survey.project.holds(path) || self.shown.iter().any(|top| path.starts_with(top)))
                && path.metadata().is_ok_and(|facts| facts.file_type().is_socket())
        };
        let is_named =
            |path: &&PathBuf| relative.iter().any(|name| name.file_name() == path.file_name());
        let named = named.into_iter().chain(new.iter().filter(is_named).map(PathBuf::as_path));
        let sockets = named.flat_map(std::fs::canonicalize).filter(is_visible);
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

    fn answer(&mut self, changes: Changes, helpers: &Helpers) -> Result<()> {
        let is_among = |path: &Path, tops: &BTreeSet<PathBuf>| {
            changes.is_partial || path.ancestors().any(|step| tops.contains(step))
        };
        let standing =
            self.survey.standing.iter().filter(|(path, _)| is_among(path, &changes.appeared));
        let mut covers = Vec::from_iter(standing.map(|(path, kind)| Cover::new(path, *kind)));
        // A folder can take long to walk, so what has been named is covered first.
        let rewritten = changes.written.intersection(&self.survey.checkouts);
        let (folders, files): (Vec<_>, Vec<_>) =
            changes.appeared.iter().chain(rewritten).cloned().partition(|path| path.is_dir());
        let mut findings = self.cover_found(&files, &mut covers)?;
        let tops = if changes.is_partial { self.survey.project.folders.clone() } else { folders };
        findings.extend(self.cover_found(&tops, &mut Vec::new())?);

        let placeholders = &self.survey.record.placeholders;
        let lost = self.survey.reserved.keys().filter(|path| {
            placeholders.contains(path.as_os_str()) && is_among(path, &changes.removed)
        });
        self.restore(Vec::from_iter(lost.cloned()))?;
        let closed = findings.iter().filter(|(finding, _)| *finding == Finding::Closed);
        for path in closed.map(|(_, path)| path).chain(&changes.written) {
            _ = self.stale(path).map(|stale| helpers.refresh.send(stale));
        }
        let paths = &changes.appeared | &changes.written;
        ensure!(helpers.patrol.send(News { findings, paths }).is_ok(), "the sweep has ended");
        Ok(())
    }

    /// Covers what is closed at or in `paths`, and puts the `standing` covers back with that.
    fn cover_found(
        &mut self,
        paths: &[PathBuf],
        standing: &mut Vec<Cover>,
    ) -> Result<Vec<(Finding, PathBuf)>> {
        let mut findings = Vec::new();
        for path in paths {
            findings.extend(self.survey.scan(Some(path))?);
        }
        // The program makes sockets and pipes of its own.
        let special = findings.extract_if(.., |(finding, _)| *finding == Finding::Special);
        let special = Vec::from_iter(special.map(|(_, path)| path));
        let mut covers = self.survey.close(&findings)?;
        covers.append(standing);
        self.cover(covers)?;
        if !special.is_empty() {
            self.hide_sockets_among(&special)?;
        }
        Ok(findings)
    }

    fn stale(&self, path: &Path) -> Option<Stale> {
        let survey = &*self.survey;
        let mut all = survey.repositories.iter().map(|(repository, _)| repository);
        let is_its = |one: &&Repository| shelter::settings_file(&one.common_dir) == path;
        if path.ends_with(shelter::NAME)
            && let Some(repository) = all.find(is_its)
        {
            let stand_in = survey.stand_ins.of(&repository.common_dir.join(shelter::NAME))?;
            let repository = repository.clone();
            return Some(Stale { stand_in, repository, original: Original::Settings });
        }
        let stand_in = survey.stand_ins.of(path).filter(|_| !survey.standing.contains_key(path))?;
        let repository = survey.repository_of(path)?.clone();
        Some(Stale { stand_in, repository, original: Original::Closed(path.into()) })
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
        survey.make_placeholders(&paths)?;
        let kinds =
            paths.iter().filter_map(|path| Some(Cover::new(path, *survey.standing.get(path)?)));
        let covers = kinds.collect();
        self.cover(covers)?;
        // Whatever was put there before the cover may have come from inside.
        for path in paths.iter().filter(|path| !place::is_blank(path)) {
            self.survey.record.known.remove(path.as_os_str());
        }
        self.survey.hold.write(&self.survey.record)
    }

    fn cover(&self, covers: Vec<Cover>) -> Result<()> {
        if !covers.is_empty() {
            self.keeper.ask(&Order::Cover(covers), &[])?;
        }
        Ok(())
    }
}

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
