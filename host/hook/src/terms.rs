//! What the hook's caller states. No event can change it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use oncegate::Decision;
use oncegate_api::Connection;
use tokio_util::sync::CancellationToken;

type OnPending = dyn Fn(&Connection, &mut Decision) + Send + Sync;

/// For whom events are answered, and how.
#[derive(Clone)]
pub struct Terms {
    /// The person on whose behalf the agent acts.
    pub user: String,
    /// By default the client's name.
    pub agent: Option<String>,
    /// By default the client's name.
    pub target: Option<String>,
    /// What that person may do.
    pub permissions: Vec<String>,
    /// Beside those that the hook works out: `project`, `folders` and `read_folders`.
    pub attributes: BTreeMap<String, String>,
    /// A folder out of the agent's reach, for what is kept from one event to the next. For a local
    /// gate it is the gate's directory.
    pub notes: PathBuf,
    /// How long a call waits for a person.
    pub wait: Duration,
    /// Skip the client's own prompt even for a call that nobody was asked about.
    pub skip_prompts: bool,
    /// The user sits at the client, and may answer a request in its own prompt.
    pub may_ask_in_client: bool,
    /// Hears of each request, and may give it a link. It may block.
    pub on_pending: Arc<OnPending>,
    /// Cancel it when the client has gone, and a request that waits is withdrawn.
    pub interrupted: CancellationToken,
}
