//! `run`: puts the walls up, serves what is inside until the program ends, and says what happened.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use oncegate::{Caller, Decision, Digest, Identity, NewTask, Role};
use oncegate_api::Connection;
use oncegate_confine::{Ending, Program, Walls};
use oncegate_egress::Apis;
use oncegate_egress::tunnel::{OnPending, Place, Proxy, Terms};
use oncegate_executor::Executor;
use tokio::runtime::Builder;

use super::clients::{self, Installed};
use super::door::Door;
use super::network::{self, Sockets};
use super::outside::Commands;
use super::plan::Surroundings;
use super::report::{Report, show_few};
use super::servers::Servers;
use crate::commands::inbox;
use crate::options::{GlobalOptions, account};
use crate::output::{Status, note};
use crate::run::Run;

const SETTLING_TIME: Duration = Duration::from_secs(5);

struct Session<'s> {
    run: &'s Run,
    around: Surroundings,
    /// The program's, if it is a client that the gate knows.
    client: Option<oncegate_hook::Client>,
    report: Arc<Report>,
}

pub(crate) fn run(options: &GlobalOptions, run: &Run) -> Result<Status> {
    let around = Surroundings::find(options, run)?;
    let client = run.words.first().and_then(clients::of_program);
    let ending = Session { run, around, client, report: Arc::default() }.run()?;
    if let Ending::NotStarted(reason) = &ending {
        note(&format!("oncegate: {reason}"));
    }
    ending.imitate()
}

impl Session<'_> {
    fn run(&self) -> Result<Ending> {
        let Surroundings { gate, settings, .. } = &self.around;
        let mut walls = self.around.walls()?;
        let mut program = Program {
            words: self.run.words.clone(),
            passed: settings.variables.clone(),
            ..Program::default()
        };
        let install =
            |client| Installed::new(client, &self.around, self.run.wait, &mut walls, &mut program);
        let installed = self.client.map(install).transpose()?;
        self.introduce(&walls, installed.as_ref());
        let network = walls.raise()?;

        // A command outside ends with the thread that started it, so none may retire.
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
            .enable_all()
            .build()?;
        let entered = runtime.enter();
        let mut forwarded = Vec::from_iter(settings.reach.iter().map(|port| Place::local(*port)));
        forwarded.extend(installed.iter().flat_map(|client| client.models.clone()));
        let terms = self.terms(forwarded.iter().cloned().collect())?;
        let mut sockets = Sockets {
            network: &network,
            proxy: Proxy::start(terms.clone())?,
            program: &mut program,
        };
        let mut ports = HashSet::new();
        for place in forwarded {
            if let Some(port) = place.local_port().filter(|port| ports.insert(*port)) {
                sockets.reach(port, place)?;
            }
        }
        sockets.serve_proxy()?;
        sockets.serve_apis(gate, &walls)?;
        settings.publish.iter().try_for_each(|port| sockets.publish(*port))?;
        let listener = network.door()?;
        listener.set_nonblocking(true)?;
        let door = self.door(&terms, &walls, installed.as_ref());
        let serving =
            tokio::spawn(Arc::new(door).serve(tokio::net::UnixListener::from_std(listener)?));

        let ending = walls.run(program);
        serving.abort();
        drop(entered);
        let settling =
            async { tokio::join!(terms.executor.finish(), oncegate_mcp::stop_upstreams()) };
        _ = runtime.block_on(async { tokio::time::timeout(SETTLING_TIME, settling).await });
        runtime.shutdown_timeout(SETTLING_TIME);
        if let Some(Err(error)) = installed.map(|client| client.keep_sign_in(walls.home())) {
            note(&format!("oncegate: the client's sign-in was not kept: {error:#}"));
        }
        show_few(&walls.take_down(), "such changes");
        self.report.show();
        ending
    }

    fn introduce(&self, walls: &Walls, installed: Option<&Installed>) {
        let root = self.around.project.root();
        let line = |file: &PathBuf| {
            let name = file.strip_prefix(root).unwrap_or(file).display();
            format!("{name} is closed but tracked, so what is committed of it can be read inside")
        };
        show_few(&Vec::from_iter(walls.tracked_closed_files().iter().map(line)), "such files");
        show_few(installed.map_or(&[], |client| &client.notes), "such servers");
    }

    fn terms(&self, mut known: HashSet<Place>) -> Result<Terms> {
        let Surroundings { gate, options, settings, project, .. } = &self.around;
        for host in &settings.hosts {
            known.insert(
                Place::parse(host)
                    .with_context(|| format!("`{host:.200}` in `run.hosts` is not HOST:PORT"))?,
            );
        }
        let agent = self.client.map_or("run", |client| client.name());
        let mut caller = Caller::new(account(), agent).permissions(["*:*"]);
        caller.attributes.insert("confined".into(), "true".into());
        let target = target_for(project.identity());
        let task =
            gate.begin_task(&NewTask::new(&caller).session(&target).title(&target))?.task.task_id;
        // The inbox starts only after the first request, and must announce that too.
        oncegate_server::start_following(gate)?;
        let own_ports = {
            let gate = gate.clone();
            let dir = options.dir.clone();
            move || network::own_ports(&gate, &dir)
        };
        let report = self.report.clone();
        let connection = Connection::local(gate, Identity::new("run", [Role::Executor]), None);
        Ok(Terms {
            gate: gate.clone(),
            executor: Executor::new(connection),
            apis: Arc::new(Apis::new(gate)?),
            caller,
            task,
            target,
            wait: Duration::from_secs(self.run.wait.into()),
            known,
            own_ports: Arc::new(own_ports),
            pages: Arc::new(self.pages()),
            on_pending: self.on_pending(),
            on_refusal: Arc::new(move |reason| report.add(reason)),
        })
    }

    fn pages(&self) -> impl Fn() -> Option<String> + Send + Sync + use<> {
        let options = self.around.options.clone();
        let gate = self.around.gate.clone();
        move || {
            // Without them, a request can still be answered in a terminal.
            _ = inbox::start_if_absent(&options);
            options.pages_origin(&gate)
        }
    }

    fn on_pending(&self) -> OnPending {
        let pages = self.pages();
        // A client draws the whole screen.
        let is_told = self.run.wait > 0 && std::io::stderr().is_terminal() && self.client.is_none();
        Arc::new(move |what: &str, decision: &mut Decision| {
            let Some(id) = decision.intent_id else { return };
            decision.approval_url = pages().map(|origin| oncegate_api::request_url(&origin, id));
            if is_told {
                let what = oncegate::visible(what);
                eprint!("oncegate: {what} waits for you: oncegate approve {id}\r\n");
            }
        })
    }

    fn door(&self, terms: &Terms, walls: &Walls, installed: Option<&Installed>) -> Door {
        let Surroundings { options, settings, project, .. } = &self.around;
        let outside = walls.outside(&settings.write);
        let servers = Servers {
            terms: terms.clone(),
            gate_dir: options.dir.clone(),
            root: project.root().into(),
            entries: installed.map(|client| client.servers.clone()).unwrap_or_default(),
        };
        Door {
            commands: Commands {
                terms: terms.clone(),
                unasked_in: Vec::from_iter(outside.root_with_origin()),
                outside,
            },
            servers,
            report: self.report.clone(),
        }
    }
}

/// Approvers see it. A path that is too long for a name keeps its end and its hash.
fn target_for(project: &Path) -> String {
    let path = project.to_string_lossy();
    match path.get(path.ceil_char_boundary(path.len().saturating_sub(160))..) {
        Some(end) if end != path => {
            format!("run in …{end} ({:.16})", Digest::of(&*path).to_string())
        }
        _ => format!("run in {path}"),
    }
}
