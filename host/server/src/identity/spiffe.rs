//! The SPIFFE id of a client certificate (X509-SVID, sections 2 and 5.2).

use std::sync::Arc;

use oncegate::Time;
use x509_parser::extensions::GeneralName;

/// A connection's SPIFFE id and when its certificate ends, or why it has none.
#[derive(Clone)]
pub(crate) struct Peer(pub(super) Result<(Arc<str>, Time), &'static str>);

impl Peer {
    /// `is_signed_by` says whether the chain leads to a trust domain's own bundle.
    pub(crate) fn of(leaf: &[u8], is_signed_by: impl FnOnce(&str) -> bool) -> Self {
        Self(read(leaf, is_signed_by))
    }
}

fn read(
    leaf: &[u8],
    is_signed_by: impl FnOnce(&str) -> bool,
) -> Result<(Arc<str>, Time), &'static str> {
    const MALFORMED: &str = "the client certificate is malformed";
    let (_, leaf) = x509_parser::parse_x509_certificate(leaf).map_err(|_| MALFORMED)?;
    let usage = leaf.key_usage().map_err(|_| MALFORMED)?;
    if leaf.is_ca()
        || usage.is_some_and(|usage| usage.value.key_cert_sign() || usage.value.crl_sign())
    {
        return Err("a certificate that can sign others names no workload");
    }
    let names = leaf.subject_alternative_name().map_err(|_| MALFORMED)?;
    let mut uris =
        names.iter().flat_map(|names| &names.value.general_names).filter_map(|name| match name {
            GeneralName::URI(uri) => Some(*uri),
            _ => None,
        });
    let (Some(id), None) = (uris.next(), uris.next()) else {
        return Err("the client certificate must have exactly one URI name");
    };
    if !is_signed_by(trust_domain(id).ok_or("the client certificate's URI is not a SPIFFE id")?) {
        return Err("the client certificate is not signed by its own trust domain");
    }
    Ok((id.into(), Time::from_unix_seconds(leaf.validity().not_after.timestamp())))
}

/// `None` unless `id` is a workload's SPIFFE id, in its one spelling.
pub(super) fn trust_domain(id: &str) -> Option<&str> {
    let (domain, path) = id.strip_prefix("spiffe://")?.split_once('/')?;
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
    };
    let is_lower_case = !domain.contains(|c: char| c.is_ascii_uppercase());
    (is_plain(domain) && is_lower_case && path.split('/').all(is_plain)).then_some(domain)
}
