//! The start of a request to the proxy, and the proxy's own answers.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::place::Place;

const BYTES_MAX: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);
const FOR_THE_PROXY: [&str; 5] =
    ["connection", "host", "keep-alive", "proxy-authorization", "proxy-connection"];

pub(super) struct Head {
    pub(super) place: Place,
    /// It is a `CONNECT`, and not a request in the clear.
    pub(super) is_tunnel: bool,
    /// What has been read that is for the server.
    pub(super) onward: Vec<u8>,
}

impl Head {
    pub(super) async fn read(stream: &mut TcpStream) -> Result<Self, &'static str> {
        let mut bytes = Vec::new();
        while bytes.len() < BYTES_MAX {
            bytes.reserve(8 << 10);
            if !matches!(
                tokio::time::timeout(PATIENCE, stream.read_buf(&mut bytes)).await,
                Ok(Ok(1..))
            ) {
                return Err("the request has stopped short");
            }
            let mut headers = [httparse::EMPTY_HEADER; 128];
            let mut request = httparse::Request::new(&mut headers);
            if let httparse::Status::Complete(length) =
                request.parse(&bytes).map_err(|_| "this is not HTTP")?
            {
                let rest = bytes.get(length..).unwrap_or_default();
                return Self::of(&request, rest)
                    .ok_or("a proxy takes `CONNECT HOST:PORT`, or a whole http:// URL");
            }
        }
        Err("the request's headers are larger than 64 KiB")
    }

    fn of(request: &httparse::Request<'_, '_>, rest: &[u8]) -> Option<Self> {
        let (method, target) = request.method.zip(request.path)?;
        if method == "CONNECT" {
            return Some(Self {
                place: Place::parse(target)?,
                is_tunnel: true,
                onward: rest.into(),
            });
        }
        let uri: http::Uri =
            target.parse().ok().filter(|uri: &http::Uri| uri.scheme_str() == Some("http"))?;
        let authority = uri.authority().filter(|authority| !authority.as_str().contains('@'))?;
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        // The program's next request may be for another host, and so needs a connection of its own.
        let start = format!(
            "{method} {path} HTTP/1.{}\r\nHost: {authority}\r\nConnection: close\r\n",
            request.version?
        );
        let mut onward = start.into_bytes();
        for header in request.headers.iter() {
            if !FOR_THE_PROXY.iter().any(|name| header.name.eq_ignore_ascii_case(name)) {
                onward.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
        }
        onward.extend([b"\r\n", rest].concat());
        Some(Self { place: Place::of_url(target)?, is_tunnel: false, onward })
    }
}

pub(super) async fn accept_tunnel(stream: &mut TcpStream) -> std::io::Result<()> {
    stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await
}

/// The reason is also in the first line, since many programs show only that.
pub(super) async fn refuse(mut stream: TcpStream, status: http::StatusCode, reason: &str) {
    let body = format!("Oncegate: {reason}\n");
    let line: String = body.chars().filter(|c| matches!(c, ' '..='~')).take(500).collect();
    let answer = format!(
        "HTTP/1.1 {} {line}\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
        status.as_u16(),
        body.len()
    );
    _ = stream.write_all(answer.as_bytes()).await;
    _ = stream.shutdown().await;
    // To close with a body unread would reset the connection, and the answer would be lost.
    _ = tokio::time::timeout(
        Duration::from_secs(1),
        tokio::io::copy(&mut stream, &mut tokio::io::sink()),
    )
    .await;
}
