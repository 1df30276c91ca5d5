//! An intent's id as people type it: whole, or just its start.

use anyhow::{Context, Result, bail};
use oncegate::IntentId;
use oncegate::view::Intent;
use oncegate_api::wire::IntentQuery;
use oncegate_api::{self as api, Connection};

const DIGITS: usize = 36;
const DIGITS_MIN: usize = 4;

#[derive(Clone)]
pub(crate) struct Id(String);

impl std::str::FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().to_ascii_lowercase();
        match (DIGITS_MIN..=DIGITS).contains(&digits.len())
            && digits.chars().all(|c| c.is_ascii_hexdigit())
        {
            true => Ok(Self(digits)),
            false => {
                Err(format!("expected {DIGITS} hex digits, or at least the first {DIGITS_MIN}"))
            }
        }
    }
}

impl Id {
    pub(super) fn intent(&self, gate: &Connection) -> Result<IntentId> {
        self.among_intents(gate, "intent", |_| true)
    }

    /// Requests that no longer wait count too. Otherwise an agent could withdraw the one that a person
    /// has read, and put another under the same start.
    pub(super) fn request(&self, gate: &Connection) -> Result<IntentId> {
        self.among_intents(gate, "request", |intent| intent.reason.is_some())
    }

    pub(super) fn whole(&self) -> Option<IntentId> {
        self.0.parse().ok()
    }

    /// The only one of `ids` that starts so.
    pub(super) fn only(
        &self,
        noun: &str,
        ids: impl IntoIterator<Item = IntentId>,
    ) -> Result<IntentId> {
        match Vec::from_iter(ids.into_iter().filter(|id| self.starts(*id)).take(2))[..] {
            [id] => Ok(id),
            [first, second] => {
                bail!("more than one {noun} starts with {}, such as {first} and {second}", self.0)
            }
            _ => bail!("no {noun} has an id that starts with {}", self.0),
        }
    }

    fn starts(&self, id: IntentId) -> bool {
        id.to_string().starts_with(&self.0)
    }

    fn among_intents(
        &self,
        gate: &Connection,
        noun: &str,
        counts: impl Fn(&Intent) -> bool,
    ) -> Result<IntentId> {
        if let Some(id) = self.whole() {
            return Ok(id);
        }
        // Intents are listed in the order of their ids.
        let (mut after, mut found) = (format!("{:0<DIGITS$}", self.0).parse().ok(), Vec::new());
        while found.len() < 2 && after.is_some_and(|id| self.starts(id)) {
            let page =
                gate.send::<api::ListIntents>("", IntentQuery { after, ..IntentQuery::default() });
            let page = page.context("the start of an id cannot be looked up, so give all of it")?;
            found.extend(
                page.items.iter().filter(|intent| counts(intent)).map(|intent| intent.intent_id),
            );
            after = page.next.and_then(|id| id.parse().ok());
        }
        self.only(noun, found)
    }
}
