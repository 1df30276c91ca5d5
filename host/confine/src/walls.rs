//! One run, from its plan to the program's end.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::Builder;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::bubblewrap::Sandbox;
use crate::channel::{Channel, Cover, CoverKind, Keeper, Launch, Order};
use crate::files::{Lists, Survey, Watch};
use crate::git::Git;
use crate::inside::{self, Home, Layout, OWN_FOLDER};
use crate::job::{self, Ending};
use crate::outside::Outside;
use crate::programs::Programs;
use crate::project::Project;
use crate::streams;

/// The watch walks folders as deep as a path can be long.
const STACK_BYTES: usize = 32 << 20;

/// What a run is to see.
pub struct Plan {
    /// What it may write.
    pub project: Project,
    /// What it may not read or change there.
    pub lists: Lists,
    /// Where the program starts, in the project.
    pub cwd: PathBuf,
    /// The user's home folder.
    pub home: PathBuf,
    /// A private folder for this project alone, in which its caches last.
    pub state: PathBuf,
    /// Folders that must be absent, such as the gate's.
    pub hidden: Vec<PathBuf>,
}

/// A program to start inside.
#[derive(Default)]
pub struct Program {
    /// Its name and arguments.
    pub words: Vec<OsString>,
    /// Globs for the variables that it gets from outside, beside the basic ones.
    pub passed: Vec<String>,
    /// Further variables.
    pub variables: BTreeMap<OsString, OsString>,
}

/// A run whose program has not started. Dropping it tidies the project.
pub struct Walls {
    survey: Survey,
    programs: Programs,
    layout: Layout,
    covers: Vec<Cover>,
    home: Home,
    cwd: PathBuf,
    hidden: Vec<PathBuf>,
    sandbox: Option<Sandbox>,
    /// It holds the home folder, `/tmp` and the gate's own files.
    scratch: TempDir,
    /// Tells later runs that the scratch folder is in use.
    _in_use: std::fs::File,
}

/// The network inside, as the gate reaches it from outside.
#[derive(Clone)]
pub struct Network(Arc<Keeper>);

impl Walls {
    /// Looks the project over, and puts its placeholders in.
    pub fn plan(plan: Plan) -> Result<Self> {
        let Plan { project, lists, cwd, home: real_home, state, hidden } = plan;
        let programs = Programs::apart_from(&project.folders);
        Sandbox::program(&programs)?;
        for folder in hidden.iter().chain([&state]) {
            ensure!(
                !project.holds(folder),
                "{} is inside the project, where the agent could change it",
                folder.display()
            );
            ensure!(
                !project.root().starts_with(folder),
                "the project cannot be inside {}, which is the gate's own",
                folder.display()
            );
        }
        let runs = state.join("runs");
        DirBuilder::new().recursive(true).mode(0o700).create(&runs)?;
        let runs = runs.canonicalize()?;
        let (scratch, _in_use) = new_scratch(&runs)?;
        let shown = scratch.path().join("shown");
        let own_binary = std::env::current_exe()?;
        std::fs::create_dir_all(shown.join("bin"))?;
        std::fs::write(shown.join("bin/oncegate"), "")?;

        let mut layout = Layout::of_system();
        let home = Home::new(scratch.path().join("home"), &real_home)?;
        home.add_to(&mut layout, &state.join("caches"))?;
        for temporary in ["tmp", "var/tmp"] {
            std::fs::create_dir_all(scratch.path().join(temporary))?;
            layout.writable(&scratch.path().join(temporary), &Path::new("/").join(temporary));
        }
        layout.read_only(&shown, Path::new(OWN_FOLDER));
        layout.read_only(&own_binary, &Path::new(OWN_FOLDER).join("bin/oncegate"));
        for folder in &project.folders {
            layout.writable(folder, folder);
        }
        // A hook that the user has installed names it by this path.
        layout.show(&own_binary);
        for path in inside::toolchains(&programs, &layout, &real_home) {
            layout.show(&path);
        }

        let git = Git::find(&programs);
        let survey = Survey::new(project, lists, git, &state, &shown)?;
        let hidden = hidden.into_iter().chain([state]).collect();
        let mut walls = Self {
            survey,
            programs,
            layout,
            covers: Vec::new(),
            home,
            cwd,
            hidden,
            sandbox: None,
            scratch,
            _in_use,
        };
        walls.covers = walls.survey.begin(&walls.cwd, &walls.home.real)?;
        let ignored = match walls.survey.repositories.first() {
            Some((_, settings)) => walls.home.set_up_git(settings)?,
            None => walls.home.set_up_git(&walls.survey.git.settings(None)?)?,
        };
        walls.survey.ignore_too(&ignored)?;
        Ok(walls)
    }

    /// The home folder inside, which the caller may add to.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Adds a file to [`OWN_FOLDER`], and returns its path inside.
    pub fn add_own_file(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        std::fs::write(self.scratch.path().join("shown").join(name), bytes)?;
        Ok(Path::new(OWN_FOLDER).join(name))
    }

    /// Shows a further file or folder, which is at `source` outside, at `target` inside.
    pub fn share(&mut self, source: &Path, target: &Path, is_writable: bool) {
        if is_writable {
            self.layout.writable(source, target);
        } else {
            self.layout.read_only(source, target);
        }
    }

    /// Shows a file or folder read-only, with nothing in its closed files and its repositories' settings.
    pub fn show_without_secrets(&mut self, source: &Path, target: &Path) {
        self.layout.read_only(source, target);
        let mut secrets = Vec::new();
        self.survey.lists.find_secrets(source, target, &mut secrets);
        self.covers.extend(secrets.into_iter().map(|path| Cover::new(path, CoverKind::Empty)));
    }

    /// The closed files that Git tracks, and that history therefore shows.
    pub fn tracked_closed_files(&self) -> &[PathBuf] {
        &self.survey.tracked
    }

    /// What runs commands outside for this project. `writable` is what else the program may write.
    pub fn outside(&self, writable: &[PathBuf]) -> Outside {
        let project = self.survey.project.clone();
        let programs = Programs::apart_from(&[&project.folders, writable].concat());
        let repositories = self.survey.repositories.clone();
        Outside::new(project, programs, repositories, self.scratch.path().join("outside"))
    }

    /// Starts the sandbox, with no program in it yet. It ends with the thread that calls this.
    pub fn raise(&mut self) -> Result<Network> {
        for folder in &self.hidden {
            if folder.is_dir() {
                self.layout.hide(folder);
            }
        }
        self.layout.remove_links_on_the_way();
        // Root owns the system's secrets, and needs no capability to read them.
        if rustix::process::geteuid().is_root() {
            let mut private = Vec::new();
            inside::private_files(Path::new("/etc"), &mut private);
            self.covers.extend(private.into_iter().map(|path| Cover::new(path, CoverKind::Empty)));
        }
        let keeper = Path::new(OWN_FOLDER).join("bin/oncegate");
        let sandbox =
            Sandbox::start(&self.programs, &self.layout, &keeper, &self.survey.project.folders)?;
        let keeper = self.sandbox.insert(sandbox).keeper.clone();
        keeper.ask(&Order::Cover(std::mem::take(&mut self.covers)), &[])?;
        Ok(Network(keeper))
    }

    /// Runs the program until it ends. Nothing that it has started is left.
    pub fn run(&mut self, program: Program) -> Result<Ending> {
        let mut sandbox = self.sandbox.take().context("the walls are not up")?;
        let keeper = sandbox.keeper.clone();
        let mut variables = inside::variables(&program.passed, &self.home.real, &self.cwd);
        variables.extend(program.variables);
        let launch = Launch {
            words: program.words,
            variables: Vec::from_iter(variables),
            cwd: self.cwd.clone().into(),
        };
        let mut watch = Watch::new(&mut self.survey, keeper.clone(), self.layout.shown());
        watch.hide_sockets()?;

        let signals = job::catch_signals()?;
        let (streams, relays) = streams::relayed()?;
        let (events, their_events) = UnixStream::pair()?;
        let [input, output, errors] = &streams;
        let files = [input.as_fd(), output.as_fd(), errors.as_fd(), their_events.as_fd()];
        if let Err(error) = keeper.ask(&Order::Start(launch), &files) {
            return Ok(Ending::NotStarted(format!("{error:#}")));
        }
        drop((streams, their_events));

        let (stop, stopped) = UnixStream::pair()?;
        let events = Channel(events);
        let ending = std::thread::scope(|scope| {
            let watching = Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
                // However the watch ends, even by a panic, the program does not go on without it.
                let _ends_the_wait = job::ShutDown(&events.0);
                watch.keep_up(&stopped)
            })?;
            let ending = job::wait(signals, &keeper, &events, relays.terminal.as_ref());
            drop(stop);
            let watched =
                watching.join().unwrap_or_else(|_| Err(anyhow::anyhow!("the watch has crashed")));
            ending.or_else(|cause| watched.context("the program was ended").and(Err(cause)))
        });
        sandbox.end();
        relays.finish();
        ending
    }

    /// Tidies the project, and says what the user should know of that.
    pub fn take_down(&mut self) -> Vec<String> {
        self.sandbox = None;
        let failure =
            self.survey.end().err().map(|error| format!("the project was not tidied: {error:#}"));
        std::mem::take(&mut self.survey.notes).into_iter().chain(failure).collect()
    }
}

impl Drop for Walls {
    fn drop(&mut self) {
        self.take_down();
    }
}

impl Network {
    /// Listens on the loopback inside. With 0, on any port.
    pub fn listen(&self, port: u16) -> Result<TcpListener> {
        self.socket(&Order::Listen(port)).map(Into::into)
    }

    /// Listens at [`crate::DOOR`].
    pub fn door(&self) -> Result<UnixListener> {
        self.socket(&Order::Door).map(Into::into)
    }

    /// Connects to a server on the loopback inside.
    pub fn connect(&self, port: u16) -> Result<TcpStream> {
        self.socket(&Order::Connect(port)).map(Into::into)
    }

    fn socket(&self, order: &Order) -> Result<OwnedFd> {
        self.0.ask(order, &[])?.pop().context("the keeper has sent no socket")
    }
}

/// Also removes those that killed runs have left.
fn new_scratch(runs: &Path) -> Result<(TempDir, std::fs::File)> {
    let turn = std::fs::File::open(runs)?;
    turn.lock()?;
    for old in std::fs::read_dir(runs)?.flatten().map(|entry| entry.path()) {
        if std::fs::File::open(&old).is_ok_and(|folder| folder.try_lock().is_ok()) {
            _ = std::fs::remove_dir_all(old);
        }
    }
    let scratch = tempfile::tempdir_in(runs)?;
    let in_use = std::fs::File::open(scratch.path())?;
    in_use.lock()?;
    Ok((scratch, in_use))
}
