//! The two ways to an upstream: a child's standard streams, and Streamable HTTP.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::child;
use crate::headers::Mirrored;
use crate::inbox::Inbox;
use crate::message::Object;
use crate::oauth::Account;
use crate::remote::Http;

pub(crate) enum Transport {
    Child(mpsc::UnboundedSender<String>),
    Http(Arc<Http>),
}

impl Transport {
    pub(crate) fn open(account: &Arc<Account>, inbox: Arc<Inbox>) -> Result<Self, String> {
        match account.settings.url {
            Some(_) => Ok(Self::Http(Arc::new(Http::new(account, inbox)?))),
            None => child::start(&account.settings, inbox).map(Self::Child),
        }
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
