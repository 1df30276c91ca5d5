//! The two ways to an upstream: a child's standard streams, and Streamable HTTP.

use std::io::PipeWriter;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use http::{Method, StatusCode, header};
use oncegate::settings;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::task::AbortOnDropHandle;

use crate::headers::{self, Mirrored};
use crate::inbox::{Event, Inbox};
use crate::message::{MESSAGE_BYTES_MAX, Object};

/// How long a child has to end by itself once its input is closed.
const EXIT: Duration = Duration::from_secs(2);

static UPSTREAM_STDERR: OnceLock<PipeWriter> = OnceLock::new();

/// Upstreams that start from now on write their standard error here, instead of sharing this
/// process's, where they would hang if nobody read it.
pub fn send_upstream_stderr_to(pipe: PipeWriter) {
    _ = UPSTREAM_STDERR.set(pipe);
}

pub(crate) enum Transport {
    Child(mpsc::UnboundedSender<String>),
    Http(Arc<Http>),
}

pub(crate) struct Http {
    client: reqwest::Client,
    url: url::Url,
    token: Option<settings::Sensitive>,
    session: OnceLock<String>,
    /// Once a handshake has settled it.
    pub(crate) version: OnceLock<String>,
    inbox: Arc<Inbox>,
}

impl Transport {
    pub(crate) fn open(settings: &settings::Upstream, inbox: Arc<Inbox>) -> Result<Self, String> {
        if let Some(url) = &settings.url {
            // A redirect could carry the credential, or a call, somewhere that nobody named.
            let client = reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never());
            let client = client
                .connect_timeout(Duration::from_secs(10))
                .pool_idle_timeout(Duration::from_secs(2))
                .build()
                .map_err(oncegate_api::explain)?;
            let url = url.reveal().parse().map_err(|_| "its URL is malformed")?;
            let (session, version) = Default::default();
            return Ok(Self::Http(Arc::new(Http {
                client,
                url,
                token: settings.token.clone(),
                session,
                version,
                inbox,
            })));
        }
        let (program, arguments) = settings.command.split_first().ok_or("it has no command")?;
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        if let Some(Ok(pipe)) = UPSTREAM_STDERR.get().map(PipeWriter::try_clone) {
            command.stderr(pipe);
        }
        // The gate's own keys are none of the upstream's business.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ONCEGATE_"))
        {
            command.env_remove(name);
        }
        command.envs(settings.env.iter().map(|(name, value)| (name, value.reveal())));
        let child =
            command.spawn().map_err(|error| format!("`{program}` does not start: {error}"))?;
        let (lines, to_write) = mpsc::unbounded_channel();
        tokio::spawn(attend(child, to_write, inbox));
        Ok(Self::Child(lines))
    }

    /// Sends a message once. Dropping the task, where there is one, closes the request's stream.
    pub(crate) fn send(
        &self,
        message: &Object,
        flight: Option<u64>,
        mirrored: Mirrored,
    ) -> Option<AbortOnDropHandle<()>> {
        match self {
            Self::Child(lines) => {
                _ = lines.send(message.to_line() + "\n");
                None
            }
            Self::Http(http) => Some(AbortOnDropHandle::new(tokio::spawn(http.clone().post(
                message.to_line(),
                flight,
                mirrored,
            )))),
        }
    }
}

async fn attend(
    mut child: tokio::process::Child,
    mut to_write: mpsc::UnboundedReceiver<String>,
    inbox: Arc<Inbox>,
) {
    let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else { return };
    let write = async move {
        while let Some(line) = to_write.recv().await {
            // A child that has closed its input is about to end, which the reader reports.
            _ = input.write_all(line.as_bytes()).await;
        }
    };
    let read = async {
        let mut lines = FramedRead::new(output, LinesCodec::new_with_max_length(MESSAGE_BYTES_MAX));
        while let Some(line) = lines.next().await {
            inbox.receive(
                &line.map_err(|_| "printed a line that is too long, or is not UTF-8")?,
                None,
            );
        }
        Ok(())
    };
    let ended: Result<(), &str> = tokio::select! { () = write => Ok(()), ended = read => ended };
    if let Err(fault) = ended {
        return inbox.close(fault);
    }
    match tokio::time::timeout(EXIT, child.wait()).await {
        Ok(Ok(status)) => inbox.close(&format!("has ended ({status})")),
        _ => inbox.close("has closed its output"),
    }
}

impl Http {
    fn request(&self, method: Method) -> reqwest::RequestBuilder {
        let mut request = self
            .client
            .request(method, self.url.clone())
            .header(header::ACCEPT, "application/json, text/event-stream");
        for (name, value) in [(headers::SESSION, &self.session), (headers::VERSION, &self.version)]
        {
            if let Some(value) = value.get() {
                request = request.header(name, value);
            }
        }
        match &self.token {
            Some(token) => request.bearer_auth(token.reveal()),
            None => request,
        }
    }

    async fn post(self: Arc<Self>, body: String, flight: Option<u64>, mirrored: Mirrored) {
        let mut request =
            self.request(Method::POST).header(header::CONTENT_TYPE, "application/json").body(body);
        for (name, value) in
            mirrored.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))
        {
            request = request.header(name, headers::encode(value));
        }
        let unreachable = |cause| format!("cannot be reached: {cause}");
        let end = match request.send().await {
            Err(error) if error.is_connect() => {
                Event::Unsent(unreachable(oncegate_api::explain(error)))
            }
            sent => Event::Failed(match self.read(sent, flight).await {
                Ok(status) => format!("sent no answer (HTTP {status})"),
                Err(cause) => unreachable(cause),
            }),
        };
        // This changes nothing for a request that has had its answer.
        if let Some(flight) = flight {
            self.inbox.end(flight, end);
        }
    }

    /// Takes what the upstream says outside any request, until the task is dropped.
    pub(crate) fn listen(self: Arc<Self>) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(async move {
            while self
                .read(self.request(Method::GET).send().await, None)
                .await
                .is_ok_and(|status| status.is_success())
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }))
    }

    pub(crate) fn end_session(&self) {
        if let (Some(_), Ok(runtime)) = (self.session.get(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(self.request(Method::DELETE).timeout(EXIT).send());
        }
    }

    async fn read(
        &self,
        response: reqwest::Result<reqwest::Response>,
        flight: Option<u64>,
    ) -> Result<StatusCode, String> {
        let response = response.map_err(oncegate_api::explain)?;
        let (status, header) =
            (response.status(), |name| response.headers().get(name)?.to_str().ok());
        if status == StatusCode::NOT_FOUND && self.session.get().is_some() && flight.is_some() {
            self.inbox.close("has ended its session");
        }
        if status.is_success()
            && let Some(session) = header(headers::SESSION)
        {
            _ = self.session.set(session.into());
        }
        let media_type = header("content-type").unwrap_or_default().to_owned();
        let mut bytes = 0;
        let mut body = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(oncegate_api::explain)?;
            // Each blank line ends an event, and so a message.
            bytes = if chunk.ends_with(b"\n\n") || chunk.ends_with(b"\n\r\n") {
                0
            } else {
                bytes + chunk.len()
            };
            if bytes > MESSAGE_BYTES_MAX {
                Err("its message is too long".to_owned())
            } else {
                Ok(chunk)
            }
        });
        if media_type.starts_with("text/event-stream") {
            let mut events = body.eventsource();
            while let Some(event) = events.next().await {
                self.inbox.receive(&event.map_err(|error| error.to_string())?.data, flight);
            }
        } else if media_type.starts_with("application/json") && flight.is_some() {
            let mut whole = Vec::new();
            while let Some(chunk) = body.next().await.filter(|_| whole.len() <= MESSAGE_BYTES_MAX) {
                whole.extend(chunk?);
            }
            self.inbox.receive(&String::from_utf8_lossy(&whole), flight);
        }
        Ok(status)
    }
}
