//! A host with a port, in its one spelling, and which addresses are not the internet's.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use url::Host;

/// Where a connection goes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    /// A name in lower-case ASCII, or an address, with no brackets.
    pub(super) host: String,
    pub(super) port: u16,
}

impl Place {
    /// Reads `HOST:PORT`.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Self::new(&Host::parse(host).ok()?, port.parse().ok()?)
    }

    /// The server of a URL.
    pub fn of_url(text: &str) -> Option<Self> {
        let url = url::Url::parse(text).ok()?;
        Self::new(&url.host()?.to_owned(), url.port_or_known_default()?)
    }

    /// This port of this machine.
    pub fn local(port: u16) -> Self {
        Self::at((Ipv4Addr::LOCALHOST, port).into())
    }

    /// Its port, if it is on this machine's loopback.
    pub fn local_port(&self) -> Option<u16> {
        ["localhost", "127.0.0.1"].contains(&self.host.as_str()).then_some(self.port)
    }

    pub(super) fn at(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }

    fn new(host: &Host, port: u16) -> Option<Self> {
        let host = match host {
            Host::Domain(name) => name.strip_suffix('.').unwrap_or(name).to_owned(),
            Host::Ipv4(address) => address.to_string(),
            Host::Ipv6(address) => address.to_canonical().to_string(),
        };
        let is_plain = host.bytes().all(|c| c.is_ascii_alphanumeric() || b".-_:".contains(&c));
        let has_empty_label = host.split('.').any(str::is_empty);
        (is_plain && !has_empty_label && host.len() <= 253 && port != 0)
            .then_some(Self { host, port })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Whether `address` is on a private network, a cloud's own service, or otherwise not public.
pub fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_private_v4(address),
        IpAddr::V6(address) => is_private_v6(address),
    }
}

/// Whether it is one of this machine's, which is so if a socket can be bound to it.
pub(super) fn is_own(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

fn is_private_v4(address: Ipv4Addr) -> bool {
    address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation()
        || matches!(
            address.octets(),
            // In turn: this network, multicast and beyond, carriers, protocols, benchmarks, Azure's host.
            [0 | 224.., ..]
                | [100, 64..=127, ..]
                | [192, 0, 0, _]
                | [198, 18 | 19, ..]
                | [168, 63, 129, 16]
        )
}

fn is_private_v6(address: Ipv6Addr) -> bool {
    let carried =
        |high: u16, low: u16| is_private_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // NAT64 and 6to4 carry an IPv4 address.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => carried(high, low),
        [0x2001, 0 | 0xdb8, ..] => true,
        [first, ..] => !(0x2000..0x4000).contains(&first),
    }
}
