//! From what a project holds to the covers that it needs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::names::Lists;
use super::record::{Hold, Record, Shape};
use super::scan::{Finding, Scan};
use super::stand_ins::StandIns;
use super::sweep::{Stage, Sweep};
use crate::channel::{Cover, CoverKind};
use crate::git::{Git, Repository, Settings, shelter};
use crate::place;
use crate::project::Project;

const CLOSED_MAX: usize = 2000;

/// A file's number, which a later file can have too, and when it was made.
type Identity = (u64, Option<SystemTime>);

pub(crate) struct Survey {
    pub(crate) project: Project,
    pub(crate) lists: Lists,
    pub(crate) git: Git,
    pub(super) hold: Hold,
    pub(super) record: Record,
    pub(super) stand_ins: StandIns,
    /// Those that were there before any run, each with its settings at this one's start.
    pub(crate) repositories: Vec<(Repository, Settings)>,
    /// The covers that are put back whenever their file is replaced.
    pub(super) standing: BTreeMap<PathBuf, CoverKind>,
    /// Which file each guarded place was at the start.
    originals: Vec<(PathBuf, Option<Identity>)>,
    /// The places that are given a placeholder whenever they are missing.
    pub(super) reserved: BTreeMap<PathBuf, Shape>,
    pub(super) changes: OwnedFd,
    pub(super) watched: HashMap<i32, PathBuf>,
    /// Closed files that have no cover for as long as they hold their committed text.
    pub(super) checkouts: BTreeSet<PathBuf>,
    /// What another run's program had made when this one began.
    pub(super) suspects: Vec<(Finding, PathBuf)>,
    /// Closed files that Git tracks.
    pub(crate) tracked: Vec<PathBuf>,
    /// For the user.
    pub(crate) notes: BTreeSet<String>,
}

impl Survey {
    /// `state` is the project's folder among the gate's own.
    pub(crate) fn new(
        project: Project,
        lists: Lists,
        git: Git,
        state: &Path,
        shown: &Path,
    ) -> Result<Self> {
        Ok(Self {
            project,
            lists,
            git,
            hold: Hold::new(state)?,
            record: Record::default(),
            stand_ins: StandIns::new(shown)?,
            repositories: Vec::new(),
            standing: BTreeMap::new(),
            originals: Vec::new(),
            reserved: BTreeMap::new(),
            changes: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
                .context("files cannot be watched; raise fs.inotify.max_user_instances")?,
            watched: HashMap::new(),
            checkouts: BTreeSet::new(),
            suspects: Vec::new(),
            tracked: Vec::new(),
            notes: BTreeSet::new(),
        })
    }

    /// The covers to start with. `cwd` is where the program starts.
    pub(crate) fn begin(&mut self, cwd: &Path, home: &Path) -> Result<Vec<Cover>> {
        let _turn = self.hold.turn()?;
        self.tidy_if_alone()?;
        self.hold.join()?;
        let others = self.hold.read()?;
        let is_first = others.is_none();
        self.record = others.map_or_else(|| self.hold.new_record(), Ok)?;

        let mut findings = self.scan(None)?;
        findings.extend(self.named_from_home(home));
        if is_first {
            self.record.known.extend(findings.iter().map(|(_, path)| path.into()));
        } else {
            // What another run's program has made must not become the user's own.
            let mut sweep = Sweep::new(&self.project, &self.git, Stage::Running, &mut self.notes);
            for (finding, path) in findings.iter().rev() {
                sweep.one(&self.record, *finding, path);
            }
            let is_others = |(finding, path): &mut (Finding, PathBuf)| {
                matches!(finding, Finding::Guarded | Finding::LinkInGit | Finding::GitFolder)
                    && !self.record.knows(path)
            };
            self.suspects = findings.extract_if(.., is_others).collect();
        }
        self.trust_repositories(&findings, is_first)?;
        let guarded = self.shelter_settings(is_first).and_then(|()| self.guard(&findings, cwd));
        // Whatever fails from here on, the settings are moved back.
        self.hold.write(&self.record).and(guarded)?;
        for folder in self.record.shelters.clone() {
            self.scan(Some(Path::new(&folder)))?;
        }
        findings.extend(self.settings_with_secrets(&findings));
        let mut covers = self.close(&findings)?;
        self.fill_stand_ins(&covers)?;
        self.make_placeholders(&Vec::from_iter(self.reserved.keys().cloned()))?;
        covers.extend(self.standing.iter().map(|(path, kind)| Cover::new(path, *kind)));
        let guarded = self
            .standing
            .iter()
            .filter(|(_, kind)| matches!(kind, CoverKind::ReadOnly | CoverKind::StandIn(_)));
        self.originals = guarded.map(|(path, _)| (path.clone(), identity(path))).collect();
        Ok(covers)
    }

    /// Nothing may be running inside.
    pub(crate) fn end(&mut self) -> Result<()> {
        let _turn = self.hold.turn()?;
        self.name_replaced();
        self.hold.leave()?;
        self.tidy_if_alone()?;
        self.hold.leave()
    }

    /// Adds the patterns that the user's Git ignores everywhere.
    pub(crate) fn ignore_too(&mut self, patterns: &[u8]) -> Result<()> {
        self.stand_ins.exclude_patterns(patterns)
    }

    /// The gate cannot tell whether the program was quicker than the new cover.
    fn name_replaced(&mut self) {
        for (path, original) in std::mem::take(&mut self.originals) {
            if identity(&path).is_some_and(|now| Some(now) != original) && !place::is_blank(&path) {
                self.notes.insert(format!(
                    "{} was replaced during the run, and could be written for a moment; check it",
                    path.display()
                ));
            }
        }
    }

    fn tidy_if_alone(&mut self) -> Result<()> {
        let Some(record) = self.hold.read()?.filter(|_| self.hold.is_alone()) else {
            return Ok(());
        };
        let scan = Scan { project: &self.project, lists: &self.lists, is_thorough: true };
        Sweep::new(&self.project, &self.git, Stage::Over, &mut self.notes).all(&record, &scan)?;
        record.remove_placeholders();
        for folder in &record.shelters {
            shelter::leave(Path::new(folder)).context("Git's settings were not moved back")?;
        }
        self.hold.forget()
    }

    /// Looks at one path or at all, and watches each folder from before it is read.
    pub(super) fn scan(&mut self, path: Option<&Path>) -> Result<Vec<(Finding, PathBuf)>> {
        let mut findings = Vec::new();
        let mut found = |finding, path: &Path| {
            if finding != Finding::Folder {
                findings.push((finding, path.to_owned()));
                return Ok(());
            }
            let changes = WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MOVE
                | WatchFlags::CLOSE_WRITE;
            match inotify::add_watch(&self.changes, path, changes | WatchFlags::DONT_FOLLOW) {
                Ok(watch) => drop(self.watched.insert(watch, path.into())),
                Err(error) => ensure!(
                    error != Errno::NOSPC,
                    "the project has more folders than can be watched; raise fs.inotify.max_user_watches"
                ),
            }
            Ok(())
        };
        let scan = Scan { project: &self.project, lists: &self.lists, is_thorough: false };
        match path {
            Some(path) => scan.path(path, &mut found)?,
            None => scan.all(&mut found)?,
        }
        Ok(findings)
    }

    pub(super) fn close(&mut self, findings: &[(Finding, PathBuf)]) -> Result<Vec<Cover>> {
        let mut covers = Vec::new();
        let mut closed = BTreeSet::new();
        for (finding, path) in findings {
            match finding {
                Finding::Unreadable | Finding::Special => {
                    covers.push(Cover::new(path, CoverKind::Empty))
                }
                Finding::Closed if path.is_symlink() => {
                    let real = path.canonicalize().ok().filter(|real| self.project.holds(real));
                    // Without its links, the next run would not know the file for a closed one.
                    let links = real.iter().flat_map(|_| place::links_on_the_way(path));
                    let links = links.filter(|link| self.project.holds(link));
                    covers.extend(links.map(|link| Cover::new(link, CoverKind::Pinned)));
                    closed.extend(real);
                }
                Finding::Closed if self.stand_ins.is_checkout(path) => {
                    self.checkouts.extend([path.clone()])
                }
                Finding::Closed => closed.extend([path.clone()]),
                _ => {}
            }
        }
        closed.extend(self.other_names_of(&closed));
        for path in closed {
            ensure!(
                self.stand_ins.count() < CLOSED_MAX || self.stand_ins.has(&path),
                "the project has more than {CLOSED_MAX} closed files, such as {}; if they hold no \
                 secret, add an exception to the policy's list",
                path.display()
            );
            if !self.stand_ins.has(&path) {
                self.exclude(&path)?;
            }
            covers.push(Cover::new(&path, self.stand_ins.cover_for(&path)?));
        }
        Ok(covers)
    }

    /// Their hard links in the project.
    fn other_names_of(&self, closed: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
        let facts = closed.iter().filter_map(|path| path.symlink_metadata().ok());
        let linked = facts.filter(|facts| facts.is_file() && facts.nlink() > 1);
        let numbers = BTreeSet::from_iter(linked.map(|facts| facts.ino()));
        let folders = self.watched.values().filter(|_| !numbers.is_empty());
        let entries = folders.flat_map(std::fs::read_dir).flatten().flatten();
        entries.filter(|entry| numbers.contains(&entry.ino())).map(|entry| entry.path()).collect()
    }

    fn fill_stand_ins(&mut self, covers: &[Cover]) -> Result<()> {
        for (repository, _) in &self.repositories {
            let paths = covers.iter().map(|cover| Path::new(&cover.path));
            let paths = paths.filter(|path| self.stand_ins.has(path));
            let own =
                Vec::from_iter(paths.filter(|path| self.repository_of(path) == Some(repository)));
            if !own.is_empty() {
                self.tracked.extend(self.stand_ins.fill_tracked(&self.git, repository, &own)?);
            }
        }
        Ok(())
    }

    pub(super) fn exclude(&mut self, path: &Path) -> Result<()> {
        let tree = self.repository_of(path).map(|repository| repository.tree.clone());
        match tree.and_then(|tree| path.strip_prefix(tree).ok()) {
            Some(in_tree) if !in_tree.starts_with(".git") => self.stand_ins.exclude(in_tree),
            _ => Ok(()),
        }
    }

    pub(super) fn repository_of(&self, path: &Path) -> Option<&Repository> {
        let all = self.repositories.iter().map(|(repository, _)| repository);
        all.filter(|repository| path.starts_with(&repository.tree)).max_by_key(|one| &one.tree)
    }
}

fn identity(path: &Path) -> Option<Identity> {
    path.symlink_metadata().ok().map(|facts| (facts.ino(), facts.created().ok()))
}
