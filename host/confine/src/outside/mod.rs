//! Preparing a command that runs outside, with the user's own variables and credentials. It finds no
//! program in the project, and Git under it uses no setting that was written inside.

mod launch;
mod shadow;

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
pub(crate) use launch::{ROLE, launch};
use parking_lot::Mutex;
use shadow::Shadow;

use crate::bubblewrap::Sandbox;
use crate::git::{Git, Repository, Settings, resolved};
use crate::place;
use crate::programs::Programs;
use crate::project::Project;

/// These cannot gain their rights in a user namespace, so they run in none.
const PRIVILEGED: [&str; 6] = ["sudo", "doas", "su", "pkexec", "podman", "buildah"];
/// The agent can commit any folder as a submodule.
const GIT_SETTINGS: [(&str, &str); 7] = [
    ("submodule.recurse", "false"),
    ("fetch.recurseSubmodules", "false"),
    ("push.recurseSubmodules", "no"),
    ("status.submoduleSummary", "false"),
    ("safe.bareRepository", "explicit"),
    ("maintenance.auto", "false"),
    ("gc.auto", "0"),
];

/// Whether Git runs the user's hooks, which often run the project's own scripts.
#[derive(Clone, Copy, PartialEq)]
pub enum Hooks {
    /// A person has agreed to the command.
    Run,
    /// Nobody was asked.
    Skip,
}

/// Runs commands outside for one run.
pub struct Outside {
    project: Project,
    programs: Programs,
    git: Git,
    /// Each with its settings as at the start, and as commands outside have changed them since.
    repositories: Mutex<Vec<(Repository, Settings)>>,
    folder: PathBuf,
}

/// A command that is ready to start. Keep this until it has ended, and then call [`Outside::finish`].
pub struct Prepared {
    shadow: Option<Shadow>,
    _folder: tempfile::TempDir,
}

/// Which repository Git is to use.
enum Pin {
    To(Repository),
    /// The project has none there.
    Nothing,
    /// The command makes one, or works outside the project.
    Free,
}

impl Outside {
    pub(crate) fn new(
        project: Project,
        programs: Programs,
        repositories: Vec<(Repository, Settings)>,
        folder: PathBuf,
    ) -> Self {
        let git = Git::find(&programs);
        Self { project, programs, git, repositories: repositories.into(), folder }
    }

    /// Why the command could not run, if that is known before anyone is asked.
    pub fn check(&self, words: &[String], cwd: &Path) -> Result<()> {
        self.program(words)?;
        self.pin(words, cwd).map(drop)
    }

    /// The project's root, if its remote `origin` is out of the agent's reach. With none, Git would take
    /// that word for a folder.
    pub fn root_with_origin(&self) -> Option<PathBuf> {
        let root = self.project.root();
        let repositories = self.repositories.lock();
        let (_, settings) = repositories.iter().find(|(known, _)| known.tree == root)?;
        let url = settings.last("remote.origin.url")?.trim_start_matches("file://");
        (url.contains(':') || !self.is_agents(&resolved(root, url))).then(|| root.into())
    }

    /// Whether the agent can change what is at `path`, or on the way to it.
    pub fn is_agents(&self, path: &Path) -> bool {
        path.ancestors()
            .find(|step| place::exists(step))
            .is_some_and(|step| !self.programs.is_apart(step))
    }

    /// A command for a server. It finds no program or library in the folders that the agent can write,
    /// and starts in an empty one, where a launcher such as `npx` finds nothing either.
    pub fn server(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let empty = self.folder.join("servers");
        std::fs::create_dir_all(&empty)?;
        let mut command = self.programs.command(program);
        command.current_dir(empty).env_remove("PWD").process_group(0);
        Ok(command)
    }

    /// The command, in a process group of its own and with no input.
    pub fn prepare(
        &self,
        words: &[String],
        cwd: &Path,
        hooks: Hooks,
    ) -> Result<(Command, Prepared)> {
        let mut program = self.program(words)?;
        let pin = self.pin(words, cwd)?;
        std::fs::create_dir_all(&self.folder)?;
        let folder = tempfile::tempdir_in(&self.folder)?;
        let git_programs = shadow::git_programs(&self.git, folder.path())?;
        if self.git.program.as_ref() == Some(&program) {
            program = git_programs.join("git");
        }
        let is_privileged = PRIVILEGED.iter().any(|name| program.ends_with(name));
        let unlinked = match &pin {
            Pin::To(repository) if !is_privileged => Some(repository.common_dir.as_path()),
            _ => None,
        };
        let mut command = match unlinked {
            Some(git_folder) => {
                let bubblewrap = self.programs.command(Sandbox::program(&self.programs)?);
                launch::in_namespace(bubblewrap, git_folder, folder.path())?
            }
            None => self.programs.command(std::env::current_exe()?),
        };
        command
            .arg(ROLE)
            .arg(unlinked.unwrap_or(Path::new("")))
            .arg(cwd)
            .arg(program)
            .args(words.iter().skip(1));
        command.current_dir("/").stdin(Stdio::null()).process_group(0);
        command.env("PATH", self.programs.path_after(Some(&git_programs.join("first"))));
        command.env("GIT_EXEC_PATH", &git_programs).env("PWD", cwd);
        command.env("GIT_TERMINAL_PROMPT", "0").env("GIT_EDITOR", "false");
        let no_hooks = (hooks == Hooks::Skip).then_some(("core.hooksPath", "/dev/null"));
        let settings = Vec::from_iter(GIT_SETTINGS.into_iter().chain(no_hooks));
        command.env("GIT_CONFIG_COUNT", settings.len().to_string());
        for (index, (key, value)) in settings.iter().enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{index}"), key)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        let mut shadow = None;
        match pin {
            Pin::Free => {}
            Pin::Nothing => drop(command.env("GIT_DIR", "/dev/null")),
            Pin::To(repository) => {
                let settings = self.settings_of(&repository.common_dir).unwrap_or_default();
                let made =
                    shadow.insert(Shadow::new(&repository.common_dir, &settings, folder.path())?);
                command.env("GIT_DIR", &repository.git_dir).env("GIT_WORK_TREE", &repository.tree);
                command.env("GIT_COMMON_DIR", &made.folder);
            }
        }
        Ok((command, Prepared { shadow, _folder: folder }))
    }

    /// Keeps what the command has changed in Git's settings, as `git push -u` does.
    pub fn finish(&self, prepared: Prepared) -> Result<()> {
        let Some(shadow) = prepared.shadow else { return Ok(()) };
        let mut repositories = self.repositories.lock();
        if let Some(changed) = shadow.write_back(&self.git)? {
            for (_, settings) in
                repositories.iter_mut().filter(|(one, _)| one.common_dir == shadow.original)
            {
                *settings = changed.as_scope("local");
            }
        }
        Ok(())
    }

    fn program(&self, words: &[String]) -> Result<PathBuf> {
        let name = words.first().context("no program is named")?;
        let found = match name.contains('/') {
            true => Some(PathBuf::from(name)).filter(|path| self.programs.is_apart(path)),
            false => self.programs.find(name),
        };
        found.with_context(|| format!("there is no program `{name:.200}` outside the project"))
    }

    fn pin(&self, words: &[String], cwd: &Path) -> Result<Pin> {
        ensure!(
            self.project.holds(cwd) && cwd.canonicalize().is_ok_and(|real| real == cwd),
            "a command runs outside only from a folder of the project"
        );
        let mut folder = cwd.to_owned();
        if let [program, rest @ ..] = words
            && Path::new(program).ends_with("git")
        {
            let mut rest = rest;
            while let [option, value, after @ ..] = rest
                && (option == "-C" || option == "-c")
            {
                if option == "-C" {
                    folder = resolved(&folder, value);
                }
                rest = after;
            }
            let makes_one = rest.first().is_some_and(|verb| verb == "clone" || verb == "init");
            if makes_one || self.programs.is_apart(&folder) {
                return Ok(Pin::Free);
            }
        }
        let repositories = self.repositories.lock();
        for tree in folder.ancestors().filter(|step| self.project.holds(step)) {
            if let Some((known, _)) = repositories.iter().find(|(known, _)| known.tree == tree) {
                return Ok(Pin::To(known.clone()));
            }
            let entry = tree.join(".git");
            if place::exists(&entry) && tree != self.project.root() {
                // A new worktree shares the settings of its repository, unless it may have its own.
                let shares = |new: &Repository| {
                    repositories.iter().any(|(known, settings)| {
                        known.common_dir == new.common_dir
                            && settings.last("extensions.worktreeconfig").is_none()
                    })
                };
                match Repository::named_by(&entry).and_then(|entry| Repository::linked(&entry)) {
                    Some(new) if new.tree == tree && shares(&new) => return Ok(Pin::To(new)),
                    _ => bail!(
                        "the repository in {} is new, and its settings may have been written inside; \
                         commands run outside in it from the next run on",
                        tree.display()
                    ),
                }
            }
        }
        Ok(Pin::Nothing)
    }

    fn settings_of(&self, common_dir: &Path) -> Option<Settings> {
        let repositories = self.repositories.lock();
        let (_, settings) =
            repositories.iter().find(|(known, _)| known.common_dir == common_dir)?;
        Some(settings.in_scope("local"))
    }
}
