//! The API's answer on its way to the agent: without the credential, and in bounded memory.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use oncegate::RESULT_BYTES_MAX;
use oncegate_api::explain;
use tokio::time::{Instant, timeout_at};

use super::Body;
use super::headers::{is_returned, names_a_wide_charset};
use super::incoming::is_json;
use super::links::Links;
use super::mask::{Masker, Secrets};

/// JSON that takes longer than this and vouches for nothing may be a stream, and is passed on as one.
const GATHERING: Duration = Duration::from_secs(2);

pub(super) struct Answer {
    pub(super) status: StatusCode,
    headers: HeaderMap,
    /// Masked, as far as it has been read.
    start: Vec<u8>,
    rest: Option<Rest>,
}

struct Rest {
    response: reqwest::Response,
    masker: Masker,
}

impl Answer {
    /// Reads the head, and a JSON body that is small enough to be a result.
    pub(super) async fn read(
        response: reqwest::Response,
        secrets: &Secrets,
        vouches: bool,
    ) -> Result<Self, String> {
        if response
            .headers()
            .get_all(header::CONTENT_ENCODING)
            .iter()
            .any(|encoding| encoding != "identity")
        {
            return Err(
                "it answered compressed, and the gate passes on only what it can read".into()
            );
        }
        if response.headers().get_all(header::CONTENT_TYPE).iter().any(names_a_wide_charset) {
            return Err(
                "it answered in UTF-16 or UTF-32, and the gate passes on only what it can read"
                    .into(),
            );
        }
        let mut headers = HeaderMap::new();
        for (name, value) in
            response.headers().iter().filter(|(name, _)| is_returned(name.as_str()))
        {
            let mut masked = value.as_bytes().to_vec();
            secrets.mask(&mut masked);
            headers
                .extend(HeaderValue::from_bytes(&masked).ok().map(|value| (name.clone(), value)));
        }
        if let Some(length) = response.headers().get(header::CONTENT_LENGTH) {
            headers.insert(header::CONTENT_LENGTH, length.clone());
        }
        let status = response.status();
        let rest = Rest { response, masker: Masker::new(secrets.clone()) };
        let mut answer = Self { status, headers, start: Vec::new(), rest: Some(rest) };
        if vouches || answer.is_json() {
            answer.gather((!vouches).then(|| Instant::now() + GATHERING)).await?;
        }
        Ok(answer)
    }

    /// The whole body, if it has been read and is text.
    pub(super) fn text(&self) -> Option<&str> {
        str::from_utf8(&self.start).ok().filter(|text| self.rest.is_none() && !text.is_empty())
    }

    pub(super) fn into_response(mut self, links: &Links) -> Response<Body> {
        self.rewrite(header::LINK, |value| Some(links.in_link_header(value)));
        self.rewrite(header::LOCATION, |value| links.in_url(value));
        if let Some(json) = self.text().and_then(|json| links.in_json(json)) {
            self.start = json.into();
        }
        if self.rest.is_none() && !self.start.is_empty() {
            self.headers.insert(header::CONTENT_LENGTH, self.start.len().into());
        }
        // A browser must not run an API's page as one of the gate's own.
        self.headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));

        let rest = stream::try_unfold(self.rest, |mut rest| async move {
            let piece = Rest::next(&mut rest).await.map_err(std::io::Error::other)?;
            Ok(piece.map(|piece| (Bytes::from(piece), rest)))
        });
        let mut response = Response::new(stream::iter([Ok(self.start.into())]).chain(rest).boxed());
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        response
    }

    fn is_json(&self) -> bool {
        let stated = self.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        stated.and_then(|stated| stated.split(';').next()).is_some_and(|name| is_json(name.trim()))
    }

    async fn gather(&mut self, deadline: Option<Instant>) -> Result<(), String> {
        while self.start.len() <= RESULT_BYTES_MAX {
            let piece = match deadline {
                Some(deadline) => {
                    timeout_at(deadline, Rest::next(&mut self.rest)).await.unwrap_or(Ok(None))
                }
                None => Rest::next(&mut self.rest).await,
            };
            let Some(piece) = piece? else { break };
            self.start.extend(piece);
        }
        Ok(())
    }

    fn rewrite(&mut self, name: HeaderName, change: impl Fn(&str) -> Option<String>) {
        if let header::Entry::Occupied(mut values) = self.headers.entry(name) {
            for value in values.iter_mut() {
                if let Some(Ok(changed)) =
                    value.to_str().ok().and_then(&change).map(HeaderValue::try_from)
                {
                    *value = changed;
                }
            }
        }
    }
}

impl Rest {
    /// The next masked piece. With the last, `rest` becomes `None`.
    async fn next(rest: &mut Option<Self>) -> Result<Option<Vec<u8>>, String> {
        let Some(Self { response, masker }) = rest else { return Ok(None) };
        match response.chunk().await.map_err(explain)? {
            Some(piece) => Ok(Some(masker.push(&piece))),
            None => Ok(rest.take().map(|mut ended| ended.masker.finish())),
        }
    }
}
