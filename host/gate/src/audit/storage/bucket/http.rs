//! Requests to S3 and to the services that give its credentials.

use std::sync::LazyLock;
use std::time::Duration;

use quick_xml::events::Event;
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;

const TRIES_MAX: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    Client::builder()
        .proxy(crate::base::proxy::https_only_proxy())
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(120))
        .redirect(reqwest::redirect::Policy::none())
        .build()
});

pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

/// Tries again after a failure that may pass. No error has the URL, which may hold a signature.
pub(super) fn send(request: impl Fn(&Client) -> RequestBuilder) -> Result<Answer, String> {
    let client = CLIENT.as_ref().map_err(ToString::to_string)?;
    let mut tries = 1;
    loop {
        let answer = request(client).send().and_then(|response| {
            let status = response.status();
            let headers = response.headers().clone();
            Ok(Answer { status, headers, body: response.bytes()?.into() })
        });
        let may_pass = match &answer {
            Ok(answer) => matches!(answer.status.as_u16(), 429 | 500 | 502 | 503 | 504),
            Err(error) => !error.is_timeout(),
        };
        if !may_pass || tries == TRIES_MAX {
            return answer.map_err(|error| error.without_url().to_string());
        }
        std::thread::sleep(FIRST_PAUSE * 2_u32.pow(tries));
        tries += 1;
    }
}

impl Answer {
    /// The text of each XML element with this name.
    pub(super) fn elements(&self, name: &str) -> impl Iterator<Item = String> {
        let mut reader =
            quick_xml::Reader::from_str(str::from_utf8(&self.body).unwrap_or_default());
        std::iter::from_fn(move || {
            loop {
                match reader.read_event().ok()? {
                    Event::Start(tag) if tag.local_name().as_ref() == name.as_bytes() => {
                        let text = reader.read_text(tag.name()).ok()?.decode().ok()?;
                        return Some(quick_xml::escape::unescape(text.trim()).ok()?.into());
                    }
                    Event::Eof => return None,
                    _ => {}
                }
            }
        })
    }

    pub(super) fn element(&self, name: &str) -> Option<String> {
        self.elements(name).next()
    }

    /// Its status and its error code. The rest of an error may quote what was signed.
    pub(super) fn refusal(&self) -> String {
        let is_code = |code: &String| code.chars().all(|c| c.is_ascii_alphanumeric());
        match self.element("Code").filter(is_code) {
            Some(code) => format!("answered {} ({code:.64})", self.status),
            None => format!("answered {}", self.status),
        }
    }
}
