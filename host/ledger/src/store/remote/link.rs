//! What a database server must supply, and what it must be set to.

use std::time::Duration;

use oncegate_core::Entry;

use super::draft::Draft;
use crate::store::{Changes, Pair, Values};
use crate::{Error, Options, Result, Rewrite};

/// One connection to a database. It is closed after any error.
pub(crate) trait Link: Send {
    /// In one round trip and with no turn, writes `changes` if all that `draft` guessed is right.
    fn write_if_right(&mut self, _draft: &Draft, _changes: &Changes) -> Result<Attempt> {
        Ok(Attempt::NotSent)
    }

    /// Waits for this replica's turn, and then fetches `keys` and the exact length of the log.
    fn begin(&mut self, keys: &[Vec<u8>]) -> Result<Fetched>;

    /// Ends the turn. `false`, with nothing written, if another commit came in between.
    fn write(&mut self, changes: &Changes) -> Result<bool>;

    fn fetch(&mut self, keys: &[Vec<u8>]) -> Result<Fetched>;

    fn scan(&mut self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>>;

    fn last_seq(&mut self) -> Result<u64>;

    fn entries(&mut self, after: u64, limit: usize) -> Result<Vec<Entry>>;

    fn scrub(&mut self, rewrite: Rewrite) -> Result<()>;

    /// Makes it a steady snapshot from now on, and returns the length of the log.
    fn hold_still(&mut self) -> Result<u64>;

    fn earlier_values(&mut self, _take: &mut dyn FnMut(Values) -> Result<()>) -> Result<()> {
        Ok(())
    }
}

/// Some values, as they were at one moment.
pub(crate) struct Fetched {
    pub(crate) values: Values,
    /// Of the log at that moment. A store that never takes a draft may leave it at zero in a fetch.
    pub(crate) length: u64,
}

impl Fetched {
    pub(crate) fn new(keys: &[Vec<u8>], values: Vec<Option<Vec<u8>>>, length: u64) -> Result<Self> {
        if keys.len() != values.len() {
            return Err(crate::damaged("the database left a key unanswered"));
        }
        Ok(Self { values: keys.iter().cloned().zip(values).collect(), length })
    }
}

/// What came of sending a draft.
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub(crate) enum Attempt {
    /// With the length that the log has now.
    Written(u64),
    /// Nothing was written. These are the right values.
    Missed(Fetched),
    NotSent,
}

/// How long moving `bytes` may take, so that a large module is not taken for a dead server.
pub(crate) fn patience(timeout: Duration, bytes: usize) -> Duration {
    timeout + Duration::from_micros(bytes as u64 / 2)
}

pub(crate) fn too_slow() -> Error {
    Error::Unavailable("the database did not answer in time (`ledger.network_timeout_ms`)".into())
}

/// Refuses a database that could lose an acknowledged commit.
pub(crate) fn require_setting(
    options: &Options,
    name: &str,
    found: &str,
    safe: &[&str],
) -> Result<()> {
    if safe.contains(&found) || accepts(options, name) {
        return Ok(());
    }
    Err(Error::Incompatible(format!(
        "the database's `{name}` is {found}, under which a spent token could come back; set it to \
         {}, or add \"{name}\" to `ledger.accepted_risks`",
        safe.join(" or ")
    )))
}

pub(crate) fn accepts(options: &Options, risk: &str) -> bool {
    options.accept_risk || options.accepted_risks.iter().any(|accepted| accepted == risk)
}
