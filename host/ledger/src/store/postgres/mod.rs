//! Postgres. Each commit holds an advisory lock, which also numbers the log with no gaps.
//!
//! Nothing outlives a transaction, neither a setting nor a prepared statement, so that a pooler may
//! give each one another connection.

mod connection;
mod scrub;
mod sql;

use connection::{Connection, Server};
use futures_util::future::{try_join, try_join3};
use oncegate_core::Entry;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::remote::{Attempt, DRAFT_LIFE, Draft, Fetched, Link, Remote, patience};
use super::{Changes, Numbering, Pair, READ_BYTES, stored_hash};
use crate::format::{FORMAT, is_content, require_known};
use crate::{Error, IfAbsent, Options, Result, Rewrite};

/// For a value that may be a module.
const CONTENT_BYTES: usize = 64 << 20;

pub(crate) fn open(url: &str, options: &Options, if_absent: IfAbsent) -> Result<Remote> {
    let (server, timeout) = (Server::new(url, options)?, options.network_timeout);
    // Nobody waits for a decision yet, and replicas that start together queue for the lock.
    set_up(server.connect(timeout * 10)?, if_absent)?;
    let connect = move || Ok(Box::new(server.connect(timeout)?) as _);
    Ok(Remote::new(connect()?, Box::new(connect), timeout))
}

fn set_up(mut connection: Connection, if_absent: IfAbsent) -> Result<()> {
    let lock = sql::lock(connection.timeout);
    let is_new =
        connection.values(&format!("{lock}; SELECT to_regclass('oncegate_format') IS NULL"))?;
    if is_new.last().is_some_and(|answer| answer == "t") {
        if if_absent == IfAbsent::Fail {
            return Err(Error::Absent);
        }
        connection
            .values(&format!("{}; INSERT INTO oncegate_format VALUES ({FORMAT})", sql::SCHEMA))?;
    }
    let version = connection.number("SELECT version FROM oncegate_format; COMMIT")?;
    require_known(version, "the database")
}

impl Link for Connection {
    fn write_if_right(&mut self, draft: &Draft, changes: &Changes) -> Result<Attempt> {
        let unnumbered = |entry| {
            let (rest, ending) = Entry::leaf_without_number(entry)?;
            Some((rest, &entry.personal, ending))
        };
        let records: Option<(Vec<_>, Vec<_>, Vec<_>)> =
            changes.appended.iter().map(unnumbered).collect();
        let (Some((rests, personal, endings)), Some(now), false) =
            (records, self.server_time(), self.is_closed())
        else {
            return Ok(Attempt::NotSent);
        };
        let (read, guesses) = (draft.keys(), Vec::from_iter(draft.guesses.values()));
        let shortest = draft.length.cast_signed();
        let longest = if changes.numbering == Numbering::NextOrLater { i64::MAX } else { shortest };
        let (keys, values): (Vec<_>, Vec<_>) = changes.puts().unzip();
        let (deleted, life) = (Vec::from_iter(changes.deletes()), DRAFT_LIFE.as_secs_f64());
        // What the network holds back must not land after its caller has been told that it failed.
        let deadline = now + self.timeout;
        let parameters = [
            (&read as _, Type::BYTEA_ARRAY),
            (&guesses as _, Type::BYTEA_ARRAY),
            (&shortest as _, Type::INT8),
            (&longest as _, Type::INT8),
            (&life as _, Type::FLOAT8),
            (&keys as _, Type::BYTEA_ARRAY),
            (&values as _, Type::BYTEA_ARRAY),
            (&deleted as _, Type::BYTEA_ARRAY),
            (&rests as _, Type::TEXT_ARRAY),
            (&personal as _, Type::TEXT_ARRAY),
            (&endings as _, Type::TEXT_ARRAY),
            (&deadline as _, Type::TIMESTAMPTZ),
        ];
        let lock = sql::lock(self.timeout);
        // All three are sent at once. If one fails, the last rolls back.
        let ((), row, ()) = self.ask(patience(self.timeout, changes.bytes()), async |client| {
            let write = client.query_typed_one(sql::WRITE_IF_RIGHT, &parameters);
            try_join3(client.batch_execute(&lock), write, client.batch_execute("COMMIT")).await
        })?;
        self.note_server_time(row.try_get(2)?);
        let length = row.try_get::<_, i64>(0)?.cast_unsigned();
        Ok(match row.try_get(1)? {
            Some(values) => Attempt::Missed(Fetched::new(&read, values, length)?),
            None => Attempt::Written(length + changes.appended.len() as u64),
        })
    }

    fn begin(&mut self, keys: &[Vec<u8>]) -> Result<Fetched> {
        let (lock, parameters) = (sql::lock(self.timeout), [(&keys as _, Type::BYTEA_ARRAY)]);
        let ((), row) = self.ask(self.timeout, async |client| {
            try_join(client.batch_execute(&lock), client.query_typed_one(sql::FETCH, &parameters))
                .await
        })?;
        self.note_server_time(row.try_get(2)?);
        fetched(keys, &row)
    }

    fn hold_still(&mut self) -> Result<u64> {
        self.number(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {}", sql::LAST_SEQ))
    }

    fn write(&mut self, changes: &Changes) -> Result<bool> {
        if changes.upgrades {
            self.values(&format!("UPDATE oncegate_format SET version = {FORMAT}"))?;
        }
        let (keys, values): (Vec<_>, Vec<_>) = changes.puts().unzip();
        let deleted: Vec<_> = changes.deletes().collect();
        let (erased, remains): (Vec<_>, Vec<_>) =
            changes.erased.iter().map(|entry| (entry.seq.cast_signed(), &entry.personal)).unzip();
        let (seqs, records, personal, hashes): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = (changes
            .appended
            .iter())
        .map(|entry| (entry.seq.cast_signed(), &entry.record, &entry.personal, &entry.hash.0[..]))
        .collect();
        let removed_through = changes.removed_through.unwrap_or(0).cast_signed();
        let parameters = [
            (&keys as _, Type::BYTEA_ARRAY),
            (&values as _, Type::BYTEA_ARRAY),
            (&deleted as _, Type::BYTEA_ARRAY),
            (&erased as _, Type::INT8_ARRAY),
            (&remains as _, Type::TEXT_ARRAY),
            (&seqs as _, Type::INT8_ARRAY),
            (&records as _, Type::TEXT_ARRAY),
            (&personal as _, Type::TEXT_ARRAY),
            (&hashes as _, Type::BYTEA_ARRAY),
            (&removed_through as _, Type::INT8),
        ];
        // Both are sent at once. If the first fails, the second rolls back.
        self.ask(patience(self.timeout, changes.bytes()), async |client| {
            try_join(client.execute_typed(sql::WRITE, &parameters), client.batch_execute("COMMIT"))
                .await
        })?;
        Ok(true)
    }

    fn fetch(&mut self, keys: &[Vec<u8>]) -> Result<Fetched> {
        let bytes = if keys.iter().any(|key| is_content(key)) { CONTENT_BYTES } else { 0 };
        let row = self.ask(patience(self.timeout, bytes), async |client| {
            client.query_typed_one(sql::FETCH, &[(&keys, Type::BYTEA_ARRAY)]).await
        })?;
        fetched(keys, &row)
    }

    fn scan(&mut self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        let bytes = if is_content(after) { CONTENT_BYTES } else { 0 };
        let parameters = [
            (&after as _, Type::BYTEA),
            (&before as _, Type::BYTEA),
            (&(limit as i64) as _, Type::INT8),
            (&(READ_BYTES as i64) as _, Type::INT8),
        ];
        let rows = self.ask(patience(self.timeout, bytes), async |client| {
            client.query_typed(sql::SCAN, &parameters).await
        })?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    fn last_seq(&mut self) -> Result<u64> {
        self.number(sql::LAST_SEQ)
    }

    fn entries(&mut self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        let entry = |row: &Row| {
            let (seq, hash) =
                (row.try_get::<_, i64>(0)?.cast_unsigned(), stored_hash(row.try_get(3)?));
            Ok(Entry { seq, record: row.try_get(1)?, personal: row.try_get(2)?, hash })
        };
        let parameters = [
            (&i64::try_from(after).unwrap_or(i64::MAX) as _, Type::INT8),
            (&(limit as i64) as _, Type::INT8),
            (&(READ_BYTES as i64) as _, Type::INT8),
        ];
        let rows = self.ask(patience(self.timeout, limit << 17), async |client| {
            client.query_typed(sql::ENTRIES, &parameters).await
        })?;
        rows.iter().map(entry).collect()
    }

    fn scrub(&mut self, rewrite: Rewrite) -> Result<()> {
        scrub::scrub(self, rewrite)
    }
}

fn fetched(keys: &[Vec<u8>], row: &Row) -> Result<Fetched> {
    Fetched::new(keys, row.try_get(1)?, row.try_get::<_, i64>(0)?.cast_unsigned())
}
