//! A certificate authority for one run. Its key is only in the gate's memory, and only the inside trusts it.

use std::io;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(super) fn new() -> Result<Self, rcgen::Error> {
        let mut facts = CertificateParams::default();
        facts.distinguished_name.push(DnType::CommonName, "Oncegate, for one run");
        facts.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        facts.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        CertifiedIssuer::self_signed(facts, KeyPair::generate()?).map(Self)
    }

    pub(super) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(super) fn acceptor_for(&self, host: &str) -> io::Result<TlsAcceptor> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let mut facts = CertificateParams::new([host.to_owned()]).map_err(io::Error::other)?;
        facts.use_authority_key_identifier_extension = true;
        facts.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = facts.signed_by(&key, &self.0).map_err(io::Error::other)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                let key = PrivatePkcs8KeyDer::from(key.serialize_der());
                builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key.into())
            });
        Ok(Arc::new(config.map_err(io::Error::other)?).into())
    }
}
