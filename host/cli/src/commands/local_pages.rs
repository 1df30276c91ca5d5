//! The approval pages of a gate that no `serve` holds. They keep one address, so that links outlive
//! a proxy: whichever proxy holds the lock serves them, and the others wait.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use oncegate::Gate;
use oncegate_server::{Scope, Server};
use tokio::runtime::Handle;

use crate::options::PAGES_FILE;

/// Not the address's own file, which on Windows nobody could read while it is locked.
const LOCK_FILE: &str = "pages.lock";
/// Below the ports that systems give to outgoing connections.
const PORTS: std::ops::Range<u16> = 20_000..32_000;
const PAUSE: Duration = Duration::from_millis(50);
const TRIES: usize = 100;

struct Pages {
    gate: Gate,
    dir: PathBuf,
    runtime: Handle,
    lock: File,
}

pub(super) fn are_served(dir: &Path) -> bool {
    File::open(dir.join(LOCK_FILE)).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// Returns the origin at which the pages are.
pub(crate) fn start(gate: &Gate, dir: &Path, runtime: &Handle) -> Result<String> {
    let Ok(lock) =
        File::options().write(true).create(true).truncate(false).open(dir.join(LOCK_FILE))
    else {
        // A read-only directory cannot keep an address.
        let server = Server::bind(gate, dir, "127.0.0.1:0", Scope::Pages)?;
        let origin = server.origin().into();
        runtime.spawn(server.run(std::future::pending()));
        return Ok(origin);
    };
    let pages = Pages { gate: gate.clone(), dir: dir.into(), runtime: runtime.clone(), lock };
    for _ in 0..TRIES {
        if pages.lock.try_lock().is_ok() {
            return pages.serve();
        }
        if let Some(origin) = pages.saved_origin() {
            std::thread::spawn(move || pages.take_over());
            return Ok(origin);
        }
        std::thread::sleep(PAUSE);
    }
    anyhow::bail!("another proxy holds {} and serves no pages", dir.join(LOCK_FILE).display())
}

impl Pages {
    fn saved_origin(&self) -> Option<String> {
        std::fs::read_to_string(self.dir.join(PAGES_FILE)).ok().filter(|origin| !origin.is_empty())
    }

    fn take_over(self) {
        if let Err(error) = self.lock.lock().map_err(Into::into).and_then(|()| self.serve()) {
            tracing::error!(event = "pages_not_served", %error);
        }
    }

    fn serve(self) -> Result<String> {
        let saved =
            self.saved_origin().and_then(|origin| origin.rsplit(':').next()?.parse::<u16>().ok());
        // A process that is ending may let go of the lock just before the port.
        let again = saved.into_iter().cycle().take(10).enumerate().map(|(tries, port)| {
            std::thread::sleep(PAUSE * u32::from(tries > 0));
            port
        });
        let [high, low, ..] = self.gate.fingerprint("pages").0;
        let fresh = PORTS.cycle().skip(u16::from_be_bytes([high, low]).into()).take(TRIES);
        let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let port =
            again.chain(fresh).find(is_free).context("no port is free for the approval pages")?;
        let server =
            Server::bind(&self.gate, &self.dir, &format!("127.0.0.1:{port}"), Scope::Pages)?;
        let origin = server.origin().to_owned();
        if saved != Some(port) {
            std::fs::write(self.dir.join(PAGES_FILE), &origin)?;
        }
        let lock = self.lock;
        self.runtime.spawn(async move { (server.run(std::future::pending()).await, lock).0 });
        Ok(origin)
    }
}
