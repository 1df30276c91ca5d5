//! An audit record as it is stored and proved: exact text, and its leaf in the Merkle tree.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Personal, Record};

/// All that is left of an erased personal part, around its hash.
const ERASED: [&str; 2] = [r#"{"erased":""#, r#""}"#];

/// How a personal part starts whose other members are only a likeness.
const EXACT: &str = r#"{"exact":"#;

#[derive(Deserialize)]
struct Exact {
    exact: String,
}

/// One record of the audit log, byte for byte.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// Where it is stored, which must be the `seq` in `record`.
    pub seq: u64,
    /// The part that stays for ever, as JSON.
    pub record: String,
    /// The part that can be erased, as JSON.
    pub personal: String,
    /// Its leaf hash, from when it was written.
    pub hash: Digest,
}

impl Entry {
    /// The entry for `record`.
    pub fn new(mut record: Record) -> serde_json::Result<Self> {
        let mut personal = std::mem::take(&mut record.personal);
        // A hash that follows from the arguments beside it would be a tenth of the log.
        if personal.args_hash == plain_hash(&personal) {
            personal.args_hash = None;
        }
        let personal = fit_for_sql(serde_json::to_string(&personal)?)?;
        let (seq, record) = (record.seq, serde_json::to_string(&record)?);
        let entry = Self { seq, record, personal, hash: Digest([0; 32]) };
        Ok(Self { hash: entry.leaf_hash(), ..entry })
    }

    /// The RFC 6962 leaf hash of `record`, a line feed, and the SHA-256 of `personal` in hex.
    pub fn leaf_hash(&self) -> Digest {
        let leaf = [self.record.as_str(), &self.leaf_ending()].concat();
        Digest(tlog_tiles::record_hash(leaf.as_bytes()).0)
    }

    /// For a store that numbers records itself: what follows the number in `record`, and what follows
    /// `record` in the leaf.
    #[doc(hidden)]
    pub fn leaf_without_number(&self) -> Option<(&str, String)> {
        let rest = self.record.strip_prefix(r#"{"seq":"#)?;
        Some((rest.trim_start_matches(|c: char| c.is_ascii_digit()), self.leaf_ending()))
    }

    /// Whether only the hash of its personal part is left.
    pub fn is_erased(&self) -> bool {
        self.erased_hash().is_some()
    }

    /// Leaves only the hash of its personal part, which keeps its leaf.
    pub fn erase(&mut self) {
        self.personal = format!("{}{}{}", ERASED[0], self.personal_hash(), ERASED[1]);
    }

    /// Both parts, read.
    pub fn parse(&self) -> serde_json::Result<Record> {
        let mut personal: Personal = match self.personal.starts_with(EXACT) {
            true => serde_json::from_str(&serde_json::from_str::<Exact>(&self.personal)?.exact)?,
            false => serde_json::from_str(&self.personal)?,
        };
        personal.args_hash = personal.args_hash.or_else(|| plain_hash(&personal));
        let mut record: Record = serde_json::from_str(&self.record)?;
        record.tool = record.tool.or(personal.undeclared_tool.take());
        Ok(Record { personal, ..record })
    }

    fn leaf_ending(&self) -> String {
        format!("\n{}", self.personal_hash())
    }

    fn personal_hash(&self) -> Digest {
        self.erased_hash().unwrap_or_else(|| Digest::of(&self.personal))
    }

    fn erased_hash(&self) -> Option<Digest> {
        self.personal.strip_prefix(ERASED[0])?.strip_suffix(ERASED[1])?.parse().ok()
    }
}

fn plain_hash(personal: &Personal) -> Option<Digest> {
    personal.arguments.as_ref().map(|arguments| Digest::of(arguments.as_str()))
}

/// Postgres fails a whole query on one JSON value that holds a NUL. Such a value is stored with
/// U+FFFD in its place, and as one string in the member `exact`.
fn fit_for_sql(json: String) -> serde_json::Result<String> {
    if !json.contains(r"\u0000") {
        return Ok(json);
    }
    let pieces: Vec<_> =
        json.split(r"\\").map(|piece| piece.replace(r"\u0000", "\u{fffd}")).collect();
    let likeness = pieces.join(r"\\");
    Ok(format!("{EXACT}{},{}", serde_json::to_string(&json)?, likeness.trim_start_matches('{')))
}
