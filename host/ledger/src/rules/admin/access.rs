//! API keys, people and the places that readers of the log have reached.

use oncegate_core::{ApiKey, Digest, Event, Person, Record, Time};

use crate::format::Space;
use crate::rules::Whose;
use crate::values::Cursor;
use crate::{BulkRevocation, Error, Result, Txn, damaged};

impl Txn<'_> {
    /// The API key with this hash, unless it has expired.
    pub fn api_key(&self, hash: &Digest) -> Result<Option<ApiKey>> {
        let key: Option<ApiKey> = self.get(Space::ApiKey, &hash.0)?;
        Ok(key
            .filter(|key| key.expires_at.is_none_or(|end| self.now.is_within(key.created_at, end))))
    }

    /// Fails unless that key holds.
    pub fn require_api_key(&mut self, hash: &Digest) -> Result<()> {
        if self.good_api_key != Some(*hash) {
            self.api_key(hash)?.ok_or(Error::CredentialLapsed)?;
            self.good_api_key = Some(*hash);
        }
        Ok(())
    }

    /// Fails if a credential that ends at `end` has ended.
    pub fn require_before(&self, end: Time) -> Result<()> {
        if self.now < end { Ok(()) } else { Err(Error::CredentialLapsed) }
    }

    /// Every API key, oldest first.
    pub fn api_keys(&mut self) -> Result<Vec<ApiKey>> {
        let mut keys: Vec<ApiKey> = self.all(Space::ApiKey)?;
        keys.sort_by_key(|key| key.created_at);
        Ok(keys)
    }

    /// Stores an API key by its hash.
    pub fn add_api_key(&mut self, hash: &Digest, key: &ApiKey, record: Record) -> Result<()> {
        self.put(Space::ApiKey, &hash.0, key)?;
        self.append(about_key(key, record))
    }

    /// Notes that a key has been shown, unless it has gone meanwhile.
    pub fn note_key_used(&mut self, hash: &Digest) -> Result<()> {
        let Some(mut key) = self.api_key(hash)? else { return Ok(()) };
        key.last_used_at = Some(self.now);
        self.put(Space::ApiKey, &hash.0, &key)
    }

    /// Stores a key's successor, and lets the old key work no longer than `until`.
    pub fn rotate_api_key(
        &mut self,
        old: &Digest,
        hash: &Digest,
        key: &ApiKey,
        until: Time,
        mut record: Record,
    ) -> Result<()> {
        let gone = || Error::Conflict("the key has been revoked, or has run out".into());
        let mut earlier = self.api_key(old)?.ok_or_else(gone)?;
        earlier.expires_at = Some(earlier.expires_at.map_or(until, |end| end.min(until)));
        self.put(Space::ApiKey, &old.0, &earlier)?;
        self.put(Space::ApiKey, &hash.0, key)?;
        record = about_key(key, record);
        record.until = earlier.expires_at;
        record.personal.note = Some(format!("key id {}, in place of {}", key.id, earlier.id));
        self.append(record)
    }

    /// The hashes of the keys that `chosen` accepts.
    pub fn find_api_keys(&mut self, chosen: impl Fn(&ApiKey) -> bool) -> Result<Vec<Digest>> {
        let mut hashes = Vec::new();
        self.scan(Space::ApiKey, &[], |_, hash, key: ApiKey| {
            if chosen(&key) {
                hashes.push(Digest(hash.try_into().map_err(damaged)?));
            }
            Ok(true)
        })?;
        Ok(hashes)
    }

    /// Removes keys, and voids what they have asked for, approved or issued.
    pub fn revoke_api_keys(
        &mut self,
        hashes: &[Digest],
        record: &Record,
    ) -> Result<(Vec<ApiKey>, Option<BulkRevocation>)> {
        let keys = self.remove_api_keys(hashes, record)?;
        let whose = Vec::from_iter(keys.iter().flat_map(Whose::keys_of_api_key));
        if whose.is_empty() {
            return Ok((keys, None));
        }
        let mut record = record.clone();
        record.event = Event::Revoke;
        Ok((keys, Some(self.revoke_in_bulk(&whose, record)?)))
    }

    /// Removes keys, and leaves what they have done to the caller.
    pub fn remove_api_keys(&mut self, hashes: &[Digest], record: &Record) -> Result<Vec<ApiKey>> {
        let mut keys = Vec::new();
        for hash in hashes {
            let Some(key) = self.get::<ApiKey>(Space::ApiKey, &hash.0)? else { continue };
            self.delete(Space::ApiKey, &hash.0);
            self.append(about_key(&key, record.clone()))?;
            keys.push(key);
        }
        Ok(keys)
    }

    /// How whoever asked for this rule proved themselves.
    pub(crate) fn credential(&self) -> Option<String> {
        self.credential.as_deref().map(Into::into)
    }

    /// The person with this [`Person::key`].
    pub fn person(&self, key: &Digest) -> Result<Option<Person>> {
        self.get(Space::Person, &key.0)
    }

    /// Everyone who has been invited.
    pub fn people(&mut self) -> Result<Vec<Person>> {
        self.all(Space::Person)
    }

    /// Stores a person.
    pub fn save_person(&mut self, person: &Person) -> Result<()> {
        self.put(Space::Person, &Person::key(&person.identity.name).0, person)
    }

    /// Removes a person, with their passkeys and sessions.
    pub fn remove_person(&mut self, key: &Digest) {
        self.delete(Space::Person, &key.0);
    }

    /// Lets `holder` read the log for `reader` until `until`, unless another still does, and notes
    /// how far it has come. A new reader starts at the end of the log.
    pub fn hold_cursor(
        &mut self,
        reader: &str,
        holder: u64,
        reached: u64,
        (now, until): (Time, Time),
    ) -> Result<Option<u64>> {
        // No good clock takes a turn that ends much later than this one would.
        let is_held =
            |cursor: &Cursor| now < cursor.held_until && !cursor.held_until.is_well_after(until);
        let cursor = match self.get::<Cursor>(Space::Cursor, reader.as_bytes())? {
            Some(cursor) if cursor.holder != holder && is_held(&cursor) => return Ok(None),
            Some(cursor) => cursor,
            None => Cursor { seq: self.next_seq()? - 1, ..Cursor::default() },
        };
        let seq = cursor.seq.max(reached);
        self.put(Space::Cursor, reader.as_bytes(), &Cursor { seq, holder, held_until: until })?;
        Ok(Some(seq))
    }
}

fn about_key(key: &ApiKey, mut record: Record) -> Record {
    record.personal.note = Some(format!("key id {}", key.id));
    record.set_identity(&key.identity);
    record
}
