//! The sockets that the gate serves inside and for the inside, and the variables that name them.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use oncegate::Gate;
use oncegate_confine::{Network, Program, Walls};
use oncegate_egress::tunnel::{Place, Proxy};

use crate::options::{ORIGIN_FILE, PAGES_FILE};

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const ROOT_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
];
/// Debian's and Fedora's.
const SYSTEM_ROOTS: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// Each of these needs the runtime to have been entered.
pub(super) struct Sockets<'s> {
    pub(super) network: &'s Network,
    pub(super) proxy: Arc<Proxy>,
    pub(super) program: &'s mut Program,
}

impl Sockets<'_> {
    pub(super) fn serve_proxy(&mut self) -> Result<()> {
        let listener = self.network.listen(0)?;
        let url = format!("http://{}", listener.local_addr()?);
        for name in PROXY_VARIABLES {
            self.set(name, &url);
        }
        for name in ["no_proxy", "NO_PROXY"] {
            self.set(name, "localhost,127.0.0.1,::1");
        }
        self.set("NODE_USE_ENV_PROXY", "1");
        tokio::spawn(self.proxy.clone().serve(for_runtime(listener)?));
        Ok(())
    }

    pub(super) fn serve_apis(&mut self, gate: &Gate, walls: &Walls) -> Result<()> {
        for name in gate.settings().apis.keys() {
            let listener = self.network.listen(0)?;
            let url = format!("http://{}", listener.local_addr()?);
            self.set(&format!("ONCEGATE_API_{}", name.to_uppercase().replace('-', "_")), &url);
            tokio::spawn(self.proxy.clone().serve_api(name.clone(), url, for_runtime(listener)?));
        }
        if let Some(own) = self.proxy.authority() {
            let mut roots =
                SYSTEM_ROOTS.iter().find_map(|file| std::fs::read(file).ok()).unwrap_or_default();
            roots.extend(own.as_bytes());
            let file = walls.add_own_file("roots.pem", &roots)?;
            for name in ROOT_VARIABLES {
                self.set(name, &file.to_string_lossy());
            }
        }
        Ok(())
    }

    /// The same port inside leads to `place`.
    pub(super) fn reach(&self, port: u16, place: Place) -> Result<()> {
        let listener =
            self.network.listen(port).with_context(|| format!("port {port} cannot be reached"))?;
        tokio::spawn(self.proxy.clone().forward(place, for_runtime(listener)?));
        Ok(())
    }

    /// The same port outside, on loopback alone, leads inside.
    pub(super) fn publish(&self, port: u16) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("port {port} cannot be published"))?;
        let listener = for_runtime(listener)?;
        let network = self.network.clone();
        tokio::spawn(async move {
            while let Ok((mut outer, _)) = listener.accept().await {
                let network = network.clone();
                tokio::spawn(async move {
                    let inner =
                        tokio::task::spawn_blocking(move || network.connect(port)).await??;
                    inner.set_nonblocking(true)?;
                    tokio::io::copy_bidirectional(
                        &mut outer,
                        &mut tokio::net::TcpStream::from_std(inner)?,
                    )
                    .await?;
                    anyhow::Ok(())
                });
            }
        });
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) {
        self.program.variables.insert(name.into(), value.into());
    }
}

/// Those on which the gate in `dir` is served, or would be.
pub(super) fn own_ports(gate: &Gate, dir: &Path) -> Vec<u16> {
    let server = &gate.settings().server;
    let mut urls = Vec::from_iter(
        [ORIGIN_FILE, PAGES_FILE].iter().flat_map(|file| std::fs::read_to_string(dir.join(file))),
    );
    urls.push(format!("http://{}", server.listen));
    urls.extend(server.public_url.clone());
    urls.push(gate.settings().ledger.url.reveal().into());
    urls.iter()
        .filter_map(|url| url::Url::parse(url.trim()).ok()?.port_or_known_default())
        .collect()
}

fn for_runtime(listener: TcpListener) -> std::io::Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}
