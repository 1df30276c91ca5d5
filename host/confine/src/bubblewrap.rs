//! Starting the system's bubblewrap with the keeper in it, and saying what to do if that fails.

use std::io::Read;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use crate::channel::{Channel, Keeper, Order};
use crate::inside::Layout;
use crate::programs::Programs;

/// With a user namespace of its own, a program could keep a view of the project that later covers miss.
const OPTIONS: &str = "--unshare-all --unshare-user --disable-userns --die-with-parent --as-pid-1 \
    --cap-drop ALL --cap-add CAP_SYS_ADMIN --cap-add CAP_SETPCAP --cap-add CAP_DAC_READ_SEARCH \
    --cap-add CAP_NET_BIND_SERVICE --chdir /";
const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

pub(crate) struct Sandbox {
    process: Child,
    pub(crate) keeper: Arc<Keeper>,
}

/// Tries whether a program can be confined here. The error says what to do if not.
pub fn probe() -> Result<()> {
    let own_binary = std::env::current_exe()?;
    let mut layout = Layout::of_system();
    layout.show(&own_binary);
    Sandbox::start(&Programs::apart_from(&[]), &layout, &own_binary, &["/usr".into()]).map(drop)
}

impl Sandbox {
    pub(crate) fn program(programs: &Programs) -> Result<PathBuf> {
        programs.find("bwrap").context(
            "bubblewrap is not installed, so nothing can be confined; install it, as with \
             `sudo apt install bubblewrap`",
        )
    }

    pub(crate) fn start(
        programs: &Programs,
        layout: &Layout,
        keeper: &Path,
        folders: &[PathBuf],
    ) -> Result<Self> {
        let program = Self::program(programs)?;
        // Bubblewrap would look its child up there, and leave it waiting for ever.
        let own = PathBuf::from(std::process::id().to_string());
        ensure!(
            Path::new("/proc/self").read_link().is_ok_and(|listed| listed == own),
            "/proc does not show the processes of this namespace, so nothing can be confined; mount \
             it anew, as with `unshare --mount-proc`"
        );
        let (ours, theirs) = UnixStream::pair()?;
        let process = Command::new(&program)
            .args(OPTIONS.split(' '))
            .args(layout.options())
            .arg(keeper)
            .arg(crate::keeper::ROLE)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // A key such as Ctrl-C is for the program, and would end bubblewrap.
            .process_group(0)
            .spawn()
            .context("bubblewrap does not start")?;
        let mut sandbox = Self { process, keeper: Arc::new(Keeper(Channel(ours).into())) };
        if let Err(error) =
            sandbox.keeper.ask(&Order::Prepare(folders.iter().map(Into::into).collect()), &[])
        {
            sandbox.end();
            let mut complaint = String::new();
            sandbox.process.stderr.take().map(|mut errors| errors.read_to_string(&mut complaint));
            let cause = if complaint.is_empty() {
                format!("{error:#}")
            } else {
                complaint.trim_end().into()
            };
            bail!(
                "bubblewrap cannot make the namespaces that confinement needs ({cause}). {}",
                advice(&cause, &program)
            );
        }
        Ok(sandbox)
    }

    /// Returns once no process is left inside.
    pub(crate) fn end(&mut self) {
        _ = self.keeper.0.lock().0.shutdown(Shutdown::Both);
        _ = self.process.wait();
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}

fn advice(cause: &str, program: &Path) -> String {
    if cause.contains("Unknown option") {
        return "Install bubblewrap 0.8 or later.".into();
    }
    let on_ubuntu = format!(
        "AppArmor must let it: put `profile bwrap {} flags=(unconfined) {{ userns, }}` after the line \
         `abi <abi/4.0>,` in /etc/apparmor.d/bwrap, and run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`.",
        program.display()
    );
    if std::fs::read_to_string(APPARMOR_SWITCH).is_ok_and(|switch| switch.trim() == "1") {
        return on_ubuntu;
    }
    format!(
        "Start a container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
         --security-opt systempaths=unconfined`. On a host, `sysctl user.max_user_namespaces` must be \
         above 0. On Ubuntu, {on_ubuntu}"
    )
}
