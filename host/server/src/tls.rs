//! TLS, with client certificates where SPIFFE trust bundles are set. All files are read again while
//! the server runs, since such certificates may live only an hour.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use oncegate::{Error, Result, Settings};
use parking_lot::RwLock;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::identity::Peer;

pub(crate) struct Tls(RwLock<Arc<Loaded>>);

struct Loaded {
    acceptor: TlsAcceptor,
    /// The handshake takes any bundle's certificate. These say whether it is its own domain's.
    by_domain: BTreeMap<String, Arc<dyn ClientCertVerifier>>,
}

impl Tls {
    pub(crate) fn load(settings: &Settings, dir: &Path) -> Result<Option<Self>> {
        let (chain, key) = match (&settings.server.tls_certificate, &settings.server.tls_key) {
            (Some(chain), Some(key)) => (dir.join(chain), dir.join(key)),
            (None, None) if settings.identity.trust_bundles.is_empty() => return Ok(None),
            _ => {
                let message = "TLS needs both `server.tls_certificate` and `server.tls_key`";
                return Err(Error::Invalid(message.into()));
            }
        };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let (mut all_roots, mut by_domain) = (RootCertStore::empty(), BTreeMap::new());
        for (domain, bundle) in &settings.identity.trust_bundles {
            let (bundle, mut roots) = (dir.join(bundle), RootCertStore::empty());
            certificates(&bundle)?
                .into_iter()
                .try_for_each(|root| roots.add(root))
                .map_err(at(&bundle))?;
            all_roots.extend(roots.roots.clone());
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            by_domain.insert(domain.clone(), verifier.map_err(at(&bundle))?);
        }
        let clients = match all_roots.is_empty() {
            true => WebPkiClientVerifier::no_client_auth(),
            false => {
                (WebPkiClientVerifier::builder_with_provider(all_roots.into(), provider.clone())
                    .allow_unauthenticated()
                    .build())
                .map_err(at(dir))?
            }
        };
        let private = PrivateKeyDer::from_pem_file(&key)
            .map_err(|_| at(&key)("no PEM private key can be read"))?;
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.map_err(at(&chain))?.with_client_cert_verifier(clients);
        let config = config.with_single_cert(certificates(&chain)?, private).map_err(at(&chain))?;
        let loaded = Loaded { acceptor: Arc::new(config).into(), by_domain };
        Ok(Some(Self(RwLock::new(Arc::new(loaded)))))
    }

    /// On an error, what was loaded before stays.
    pub(crate) fn reload(&self, settings: &Settings, dir: &Path) -> Result<()> {
        if let Some(fresh) = Self::load(settings, dir)? {
            *self.0.write() = fresh.0.into_inner();
        }
        Ok(())
    }

    pub(crate) async fn accept(
        &self,
        stream: TcpStream,
    ) -> std::io::Result<(TlsStream<TcpStream>, Option<Peer>)> {
        let loaded = self.0.read().clone();
        let stream = loaded.acceptor.accept(stream).await?;
        let chain = stream.get_ref().1.peer_certificates().and_then(<[_]>::split_first);
        let peer = chain.map(|(leaf, intermediates)| {
            Peer::of(leaf, |domain| {
                let now = rustls::pki_types::UnixTime::now();
                let verifier = loaded.by_domain.get(domain);
                verifier.is_some_and(|v| v.verify_client_cert(leaf, intermediates, now).is_ok())
            })
        });
        Ok((stream, peer))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(at(path))
}

fn at<E: std::fmt::Display>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Invalid(format!("{}: {cause}", path.display()))
}
