//! Keeps the credential out of an answer, since some APIs repeat it in their errors.
//!
//! An API may escape what it repeats, as JSON, HTML or a URL. Escaping leaves letters and digits alone,
//! so each long run of those is masked by itself too.

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// A shorter text would be found in answers by chance.
const SECRET_BYTES_MIN: usize = 6;
const RUN_BYTES_MIN: usize = 8;

#[derive(Clone)]
pub(super) struct Secrets {
    texts: Vec<Vec<u8>>,
    finder: AhoCorasick,
}

/// Masks a body that arrives in pieces. It keeps the body's length.
pub(super) struct Masker {
    secrets: Secrets,
    /// The end of what has arrived, if a secret starts like that.
    held: Vec<u8>,
}

impl Secrets {
    pub(super) fn new<'v>(header_values: impl Iterator<Item = &'v [u8]>) -> Result<Self, String> {
        let mut texts = Vec::new();
        for secret in header_values.flat_map(secrets_in) {
            let runs = secret.split(|byte| !byte.is_ascii_alphanumeric() && !b"-_".contains(byte));
            texts.extend(runs.filter(|run| run.len() >= RUN_BYTES_MIN).map(Vec::from));
            texts.extend((secret.len() >= SECRET_BYTES_MIN).then_some(secret));
        }
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&texts);
        Ok(Self { texts, finder: finder.map_err(|_| "its credential is too long")? })
    }

    pub(super) fn mask(&self, bytes: &mut [u8]) {
        self.mask_before(bytes, bytes.len());
    }

    /// Masks each secret that starts before `end`, and says up to where `bytes` are final.
    fn mask_before(&self, bytes: &mut [u8], end: usize) -> usize {
        let found = self.finder.find_iter(&*bytes).take_while(|found| found.start() < end);
        let ranges = Vec::from_iter(found.map(|found| found.range()));
        for range in &ranges {
            bytes.get_mut(range.clone()).unwrap_or_default().fill(b'*');
        }
        ranges.last().map_or(end, |last| last.end.max(end))
    }

    /// Where the longest end of `bytes` begins that could still become a secret.
    fn start_of_unfinished(&self, bytes: &[u8]) -> usize {
        let longest = self.texts.iter().map(Vec::len).max().unwrap_or_default();
        let could_begin = |start: &usize| {
            let end = bytes.get(*start..).unwrap_or_default();
            self.texts.iter().any(|text| text.len() > end.len() && text.starts_with(end))
        };
        (bytes.len().saturating_sub(longest)..bytes.len()).find(could_begin).unwrap_or(bytes.len())
    }
}

/// A header's value without its scheme and, for `Basic`, what that encodes.
fn secrets_in(value: &[u8]) -> Vec<Vec<u8>> {
    let scheme_end = value.iter().position(|byte| !byte.is_ascii_alphabetic());
    let Some(space) = scheme_end.filter(|end| value.get(*end) == Some(&b' ')) else {
        return vec![value.into()];
    };
    let (scheme, rest) = value.split_at(space);
    let rest = rest.trim_ascii();
    let mut secrets = vec![rest.to_vec()];
    if scheme.eq_ignore_ascii_case(b"basic") {
        let decoded = BASE64_STANDARD.decode(rest).unwrap_or_default();
        let mut parts = decoded.splitn(2, |byte| *byte == b':');
        let user = parts.next().unwrap_or_default();
        // A user's name is the secret only where the password is a mere filler.
        let password = parts.next().filter(|password| password.len() >= SECRET_BYTES_MIN);
        secrets
            .push(password.filter(|password| *password != b"x-oauth-basic").unwrap_or(user).into());
    }
    secrets
}

impl Masker {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self { secrets, held: Vec::new() }
    }

    /// All that may be passed on, now that `piece` has arrived.
    pub(super) fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend_from_slice(piece);
        let unfinished = self.secrets.start_of_unfinished(&bytes);
        let done = self.secrets.mask_before(&mut bytes, unfinished);
        self.held = bytes.split_off(done);
        bytes
    }

    /// The rest, once the body has ended.
    pub(super) fn finish(&mut self) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.held);
        self.secrets.mask(&mut bytes);
        bytes
    }
}
