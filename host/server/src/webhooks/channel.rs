//! Where messages go, and how they are written there. An agent's text always stays text.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use oncegate::settings::{Webhook, WebhookEvent, WebhookFormat};
use oncegate::{Error, Result, visible};
use serde_json::json;
use sha2::Sha256;

use super::events::Message;
use crate::App;

const TIMEOUT: Duration = Duration::from_secs(20);
/// With these, a message stays under Discord's limit of 2000 characters. They count escaped text.
const LINES_MAX: usize = 5;
const NAME_CHARS_MAX: usize = 64;
const LINE_CHARS_MAX: usize = 200;

/// Why a message was not delivered.
#[derive(Default)]
pub(super) struct Failure {
    pub(super) cause: String,
    /// The least pause that the receiver has asked for.
    pub(super) retry_after: Duration,
    pub(super) kind: FailureKind,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum FailureKind {
    /// The receiver takes nothing for now.
    #[default]
    Away,
    /// It objects to this message, and may take others.
    Refused,
    /// It wants no more.
    Gone,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, ..Self::default() }
    }
}

pub(super) enum Channel {
    Standard(url::Url, Box<Hmac<Sha256>>),
    Chat(url::Url),
    Desktop,
}

impl Channel {
    pub(super) fn of(name: &str, webhook: &Webhook) -> Result<Self> {
        let invalid = |key, rule| Error::Invalid(format!("`webhooks.{name}.{key}` must be {rule}"));
        let url = url::Url::parse(webhook.url.reveal())
            .ok()
            .filter(|url| url.scheme().starts_with("http"));
        let url = url.ok_or_else(|| invalid("url", "an HTTP or HTTPS URL"))?;
        if webhook.format == WebhookFormat::Slack {
            if webhook.events.contains(&WebhookEvent::Record) {
                return Err(invalid("format", "\"standard\" for the event \"record\""));
            }
            return Ok(Self::Chat(url));
        }
        let key = webhook
            .secret
            .reveal()
            .strip_prefix("whsec_")
            .and_then(|key| BASE64_STANDARD.decode(key).ok());
        let key = key.filter(|key| key.len() >= 24).and_then(|key| Hmac::new_from_slice(&key).ok());
        Ok(Self::Standard(
            url,
            key.ok_or_else(|| invalid("secret", "`whsec_` and at least 24 bytes in base64"))?
                .into(),
        ))
    }

    pub(super) fn is_for_people(&self) -> bool {
        !matches!(self, Self::Standard(..))
    }

    /// `messages` are one burst, which for a program is always one message.
    pub(super) async fn send(&self, messages: &[Message], app: &App) -> Result<(), Failure> {
        let Some(first) = messages.first() else { return Ok(()) };
        let post = |url: &url::Url| {
            let request = crate::http_client()?.post(url.clone()).timeout(TIMEOUT);
            Ok::<_, String>(
                request.header("content-type", "application/json").header("user-agent", "Oncegate"),
            )
        };
        let request = match self {
            Self::Desktop => {
                return Ok(show_on_desktop(&in_words(messages, &app.site.origin, in_markup)).await?);
            }
            Self::Chat(url) => {
                let text = in_words(messages, &app.site.origin, in_chat);
                post(url)?.body(
                    json!({"text": text, "unfurl_links": false, "unfurl_media": false}).to_string(),
                )
            }
            Self::Standard(url, key) => {
                let data = first
                    .exact
                    .as_ref()
                    .map_or_else(|| first.data.to_string(), ToString::to_string);
                let body = format!(
                    r#"{{"data":{data},"timestamp":{},"type":{}}}"#,
                    json!(first.at),
                    json!(first.event)
                );
                let (id, timestamp) = (&first.id, app.gate.now().unix_seconds());
                let signature =
                    (**key).clone().chain_update(format!("{id}.{timestamp}.{body}")).finalize();
                let signature = format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes()));
                post(url)?
                    .header("webhook-id", id)
                    .header("webhook-timestamp", timestamp)
                    .header("webhook-signature", signature)
                    .body(body)
            }
        };
        let answer = request.send().await.map_err(oncegate_api::explain)?;
        if answer.status().is_success() {
            return Ok(());
        }
        let kind = match answer.status().as_u16() {
            400 | 413 | 422 => FailureKind::Refused,
            410 => FailureKind::Gone,
            // So chat tools answer for a webhook that has been deleted.
            404 if self.is_for_people() => FailureKind::Gone,
            _ => FailureKind::Away,
        };
        Err(Failure {
            cause: format!("the receiver answered {}", answer.status()),
            retry_after: oncegate_api::retry_after(answer.headers()).unwrap_or_default(),
            kind,
        })
    }
}

/// `quote` keeps other people's text from being read as anything but text.
fn in_words(messages: &[Message], origin: &str, quote: fn(&str) -> String) -> String {
    let Some(first) = messages.first() else { return String::new() };
    let cut = |text: &str, most| quoted_within(&visible(text), most, quote);
    let name = |message: &Message, name| cut(message.text(name), NAME_CHARS_MAX);
    let summary = |message: &Message| {
        cut(
            Some(message.text("summary"))
                .filter(|text| !text.is_empty())
                .unwrap_or(message.text("tool")),
            LINE_CHARS_MAX,
        )
    };
    let (count, several) = (messages.len(), messages.len() > 1);
    let heading = match first.event {
        WebhookEvent::Pending if several => format!("{count} requests wait for approval"),
        WebhookEvent::Pending => "A request waits for approval".into(),
        WebhookEvent::Answered => format!("{count} answer{}", if several { "s" } else { "" }),
        WebhookEvent::IntentMismatch => format!(
            "{count} call{} differed from what was approved",
            if several { "s" } else { "" }
        ),
        _ => {
            return format!(
                "The audit log has a new checkpoint:\n```\n{}```",
                first.text("checkpoint")
            );
        }
    };
    let task = if first.text("task_title").is_empty() {
        String::new()
    } else {
        format!(", in the task {}", name(first, "task_title"))
    };
    let mut lines =
        vec![format!("{heading}: {} for {}{task}", name(first, "agent"), name(first, "user"))];
    for message in messages.iter().take(LINES_MAX) {
        lines.push(match message.text("answer") {
            "" => format!("• {}", summary(message)),
            "approve" => format!("• {} approved {}", name(message, "by"), summary(message)),
            _ => format!("• {} rejected {}", name(message, "by"), summary(message)),
        });
    }
    lines.extend((count > LINES_MAX).then(|| format!("• and {} more", count - LINES_MAX)));
    if first.event == WebhookEvent::Pending {
        lines.push(if several { format!("{origin}/") } else { first.text("approval_url").into() });
    }
    lines.join("\n")
}

/// As much of `text` as has at most `most` UTF-16 units once it is quoted.
fn quoted_within(text: &str, most: usize, quote: fn(&str) -> String) -> String {
    let length = text.chars().count();
    let first =
        |count: usize| quote(&format!("{text:.count$}{}", if count < length { "…" } else { "" }));
    let mut longest_first = (0..=length.min(most)).rev().map(first);
    longest_first.find(|quoted| quoted.encode_utf16().count() <= most).unwrap_or_default()
}

/// A span of code, in which no chat tool finds a link, a mention or formatting.
fn in_chat(text: &str) -> String {
    let inert = text.replace('`', "ˋ").replace('@', "@\u{200b}").replace("://", ":\u{200b}//");
    format!("`{}`", if inert.trim().is_empty() { "-".into() } else { in_markup(&inert) })
}

/// Slack and Linux desktops both read these three as markup.
fn in_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

async fn show_on_desktop(text: &str) -> Result<(), String> {
    const SCRIPT: &str =
        "on run argv\ndisplay notification (item 1 of argv) with title \"Oncegate\"\nend run";
    // notify-send reads escapes in its text.
    let (program, arguments) = match cfg!(target_os = "macos") {
        true => ("osascript", ["-e", SCRIPT, text].map(String::from)),
        false => ("notify-send", ["--", "Oncegate", &text.replace('\\', r"\\")].map(String::from)),
    };
    let mut command = tokio::process::Command::new(program);
    command.env("PATH", path_without_projects());
    // A proxy's own standard streams carry the protocol.
    command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    match tokio::time::timeout(TIMEOUT, command.status()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("{program} ended with {status}")),
        Ok(Err(error)) => Err(format!("{program} did not start: {error}")),
        Err(_) => Err(format!("{program} did not end")),
    }
}

/// An agent can plant a program in its project, as in an active virtual environment, and then bring
/// a notice about. While it is confined, even a project that is no repository has a `.git`.
fn path_without_projects() -> OsString {
    let home = std::env::home_dir().unwrap_or_default();
    let is_project = |top: &Path| !home.starts_with(top) && top.join(".git").exists();
    let is_apart =
        |step: &Path| step.canonicalize().is_ok_and(|real| !real.ancestors().any(is_project));
    let listed = std::env::var_os("PATH").unwrap_or_default();
    let kept = std::env::split_paths(&listed)
        .filter(|folder| folder.is_absolute() && folder.ancestors().all(is_apart));
    // An empty one would stand for the current folder.
    std::env::join_paths(kept.chain(["/usr/bin".into()])).unwrap_or("/usr/bin".into())
}
