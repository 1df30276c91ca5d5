//! Postgres. Replicas take turns under an advisory lock, which also numbers the log with no gaps.
//!
//! Nothing outlives a transaction, neither a setting nor a prepared statement, so that a pooler may
//! give each one another connection.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::future::try_join;
use oncegate_core::Entry;
use percent_encoding::percent_decode_str;
use tokio::runtime::Runtime;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::remote::{Link, Remote, patience, require_setting, too_slow};
use super::{Changes, Pair, READ_BYTES, SMALL_STORE_BYTES, stored_hash};
use crate::format::{Format, is_content};
use crate::{Error, IfAbsent, Options, Result, Rewrite};

const LAST_SEQ: &str = "SELECT coalesce(max(seq), 0) FROM oncegate_audit";
/// `json` keeps the very text that was hashed; `jsonb` would not.
const SCHEMA: &str = "
    CREATE TABLE oncegate_state (key bytea PRIMARY KEY, value bytea NOT NULL);
    CREATE TABLE oncegate_audit (
        seq bigint PRIMARY KEY, record json NOT NULL, personal json NOT NULL, hash bytea NOT NULL);
    CREATE TABLE oncegate_format (version bigint NOT NULL)";
const FETCH: &str = "SELECT (SELECT value FROM oncegate_state WHERE key = wanted)
    FROM unnest($1::bytea[]) WITH ORDINALITY AS keys (wanted, place) ORDER BY place";
const SCAN: &str = "
    SELECT key, value FROM (
        SELECT *, sum(length(value)) OVER (ORDER BY key) - length(value) AS bytes_before
        FROM (SELECT * FROM oncegate_state WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3) AS rows
    ) AS page WHERE bytes_before < $4 ORDER BY key";
const ENTRIES: &str = "
    SELECT seq, record::text, personal::text, hash FROM (
        SELECT *, sum(bytes) OVER (ORDER BY seq) - bytes AS bytes_before FROM (
            SELECT *, octet_length(personal::text) AS bytes FROM oncegate_audit
            WHERE seq > $1 ORDER BY seq LIMIT $2
        ) AS rows
    ) AS page WHERE bytes_before < $3 ORDER BY seq";
const WRITE: &str = "
    WITH put AS (
        INSERT INTO oncegate_state SELECT * FROM unnest($1::bytea[], $2::bytea[])
        ON CONFLICT (key) DO UPDATE SET value = excluded.value
    ), deleted AS (
        DELETE FROM oncegate_state WHERE key = ANY ($3::bytea[])
    ), removed AS (
        DELETE FROM oncegate_audit WHERE seq <= $10
    ), erased AS (
        UPDATE oncegate_audit SET personal = ($5::text[])[array_position($4::bigint[], seq)]::json
        WHERE seq = ANY ($4)
    )
    INSERT INTO oncegate_audit SELECT seq, record::json, personal::json, hash
    FROM unnest($6::bigint[], $7::text[], $8::text[], $9::bytea[]) AS new (seq, record, personal, hash)";

/// Drives the sockets. Callers wait on their own threads, whether or not those have a runtime.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
});

struct Connection {
    client: Client,
    timeout: Duration,
    _driver: AbortOnDropHandle<()>,
}

pub(crate) fn open(url: &str, options: &Options, if_absent: IfAbsent) -> Result<Remote> {
    let (url, root, any_name) = without_libpq_options(url);
    let mut config: Config = url.parse().map_err(|error: tokio_postgres::Error| {
        Error::Incompatible(format!("`ledger.url` is not a Postgres URL: {}", explain(&error)))
    })?;
    let is_local = config.get_hosts().iter().all(|host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    });
    // `prefer`, the default, would let whoever is on the path choose plain text.
    if config.get_ssl_mode() == SslMode::Prefer {
        config.ssl_mode(if is_local && root.is_none() && options.root_certificate.is_none() {
            SslMode::Disable
        } else {
            SslMode::Require
        });
    }
    let tls = match config.get_ssl_mode() {
        SslMode::Disable => None,
        _ => Some(super::tls::client(
            root.as_ref().or(options.root_certificate.as_ref()).map(PathBuf::as_path),
            any_name,
        )?),
    };
    let target = Arc::new((config, tls.map(MakeRustlsConnect::new)));
    let (timeout, options) = (options.network_timeout, options.clone());
    // Nobody waits for a decision yet, and replicas that start together queue for the lock.
    Connection::open(&target, timeout * 10, &options)?.set_up(if_absent)?;
    let connect = move || Ok(Box::new(Connection::open(&target, timeout, &options)?) as _);
    Ok(Remote::new(connect()?, Box::new(connect), timeout))
}

/// The URL as the driver takes it, its `sslrootcert`, and whether its `sslmode` is `verify-ca`.
fn without_libpq_options(url: &str) -> (String, Option<PathBuf>, bool) {
    let Some((place, query)) = url.rsplit_once('?') else { return (url.into(), None, false) };
    let (mut kept, mut root, mut any_name) = (Vec::new(), None, false);
    for pair in query.split('&') {
        match pair.split_once('=') {
            Some(("sslrootcert", "system")) => {}
            Some(("sslrootcert", path)) => {
                root = Some(percent_decode_str(path).decode_utf8_lossy().as_ref().into())
            }
            Some(("sslmode", mode @ ("verify-ca" | "verify-full"))) => {
                any_name = mode == "verify-ca";
                kept.push("sslmode=require");
            }
            _ => kept.push(pair),
        }
    }
    (format!("{place}?{}", kept.join("&")), root, any_name)
}

impl Connection {
    fn open(
        (config, tls): &(Config, Option<MakeRustlsConnect>),
        timeout: Duration,
        options: &Options,
    ) -> Result<Self> {
        let (client, driver) = wait(timeout, async {
            Ok(match tls {
                Some(tls) => {
                    let (client, socket) = config.connect(tls.clone()).await?;
                    (client, tokio::spawn(async { drop(socket.await) }))
                }
                None => {
                    let (client, socket) = config.connect(tokio_postgres::NoTls).await?;
                    (client, tokio::spawn(async { drop(socket.await) }))
                }
            })
        })?;
        let connection = Self { client, timeout, _driver: AbortOnDropHandle::new(driver) };
        let found = connection.values("SHOW synchronous_commit; SHOW fsync")?;
        let [commit, fsync] = &found[..] else {
            return Err(crate::damaged("a setting is missing"));
        };
        require_setting(
            options,
            "synchronous_commit",
            commit,
            &["on", "local", "remote_write", "remote_apply"],
        )?;
        require_setting(options, "fsync", fsync, &["on"])?;
        Ok(connection)
    }

    /// Under this isolation, each statement after the lock sees all that its last holder wrote. A replica
    /// that is cut off must not keep the turn.
    fn take_turn(&self) -> String {
        let ms = self.timeout.as_millis();
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {ms}; \
             SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL enable_seqscan = off; \
             SET LOCAL jit = off; SELECT pg_advisory_xact_lock(8029464472809403493)",
            3 * ms
        )
    }

    fn set_up(self, if_absent: IfAbsent) -> Result<()> {
        let is_new = self.values(&format!(
            "{}; SELECT to_regclass('oncegate_format') IS NULL",
            self.take_turn()
        ))?;
        if is_new.last().is_some_and(|answer| answer == "t") {
            if if_absent == IfAbsent::Fail {
                return Err(Error::Absent);
            }
            let first = Format::One as u8;
            self.values(&format!("{SCHEMA}; INSERT INTO oncegate_format VALUES ({first})"))?;
        }
        let version = self.number("SELECT version FROM oncegate_format; COMMIT")?;
        Format::numbered(version, "the database").map(drop)
    }

    /// The first column of each row of each statement.
    fn values(&self, sql: &str) -> Result<Vec<String>> {
        let messages = wait(self.timeout, self.client.simple_query(sql))?;
        let first = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten().map(Into::into),
            _ => None,
        };
        Ok(messages.iter().filter_map(first).collect())
    }

    fn number(&self, sql: &str) -> Result<u64> {
        let last = self.values(sql)?.pop().and_then(|value| value.parse().ok());
        last.ok_or_else(|| crate::damaged("a number is missing"))
    }
}

impl Link for Connection {
    fn begin(&mut self) -> Result<u64> {
        self.number(&format!("{}; {LAST_SEQ}", self.take_turn()))
    }

    fn hold_still(&mut self) -> Result<u64> {
        self.number(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {LAST_SEQ}"))
    }

    fn write(&mut self, changes: &Changes) -> Result<bool> {
        if let Some(format) = changes.upgrade {
            self.values(&format!("UPDATE oncegate_format SET version = {}", format as u8))?;
        }
        let Self { client, timeout, .. } = &*self;
        let (keys, values): (Vec<_>, Vec<_>) = changes.puts().unzip();
        let deleted: Vec<_> = changes.deletes().collect();
        let (erased, remains): (Vec<_>, Vec<_>) =
            changes.erased.iter().map(|entry| (entry.seq.cast_signed(), &entry.personal)).unzip();
        let (seqs, records, personal, hashes): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = (changes
            .appended
            .iter())
        .map(|entry| (entry.seq.cast_signed(), &entry.record, &entry.personal, &entry.hash.0[..]))
        .collect();
        let write = async {
            let removed_through = changes.removed_through.unwrap_or(0).cast_signed();
            let row = [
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
            client.execute_typed(WRITE, &row).await
        };
        // Both are sent at once. If the first fails, the second rolls back.
        wait(patience(*timeout, changes.bytes()), try_join(write, client.batch_execute("COMMIT")))?;
        Ok(true)
    }

    fn fetch(&mut self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let Self { client, timeout, .. } = &*self;
        let bytes = if keys.iter().any(|key| is_content(key)) { 64 << 20 } else { 0 };
        wait(patience(*timeout, bytes), async {
            client
                .query_typed(FETCH, &[(&keys, Type::BYTEA_ARRAY)])
                .await?
                .iter()
                .map(|row| row.try_get(0))
                .collect()
        })
    }

    fn scan(&mut self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        let Self { client, timeout, .. } = &*self;
        let bytes = if is_content(after) { 64 << 20 } else { 0 };
        wait(patience(*timeout, bytes), async {
            let rows = client
                .query_typed(
                    SCAN,
                    &[
                        (&after, Type::BYTEA),
                        (&before, Type::BYTEA),
                        (&(limit as i64), Type::INT8),
                        (&(READ_BYTES as i64), Type::INT8),
                    ],
                )
                .await?;
            rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
        })
    }

    fn last_seq(&mut self) -> Result<u64> {
        self.number(LAST_SEQ)
    }

    fn entries(&mut self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        let Self { client, timeout, .. } = &*self;
        let entry = |row: &tokio_postgres::Row| {
            let (seq, hash) =
                (row.try_get::<_, i64>(0)?.cast_unsigned(), stored_hash(row.try_get(3)?));
            Ok(Entry { seq, record: row.try_get(1)?, personal: row.try_get(2)?, hash })
        };
        let after = i64::try_from(after).unwrap_or(i64::MAX);
        wait(patience(*timeout, limit << 17), async {
            client
                .query_typed(
                    ENTRIES,
                    &[
                        (&after, Type::INT8),
                        (&(limit as i64), Type::INT8),
                        (&(READ_BYTES as i64), Type::INT8),
                    ],
                )
                .await?
                .iter()
                .map(entry)
                .collect()
        })
    }

    /// A vacuum removes the old rows, but only a full one, for which decisions wait, leaves none of
    /// their bytes in the tables' files.
    fn scrub(&mut self, rewrite: Rewrite) -> Result<bool> {
        self.timeout = Duration::from_secs(24 * 3600);
        // A vacuum keeps the old rows that any running transaction could still see.
        let newest = self.number("SELECT txid_current() % 4294967296")?;
        let older = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND \
             greatest(age(backend_xmin), age(backend_xid)) > age('{newest}'::xid)"
        );
        let start = Instant::now();
        while self.number(&older)? > 0 {
            if start.elapsed() > Duration::from_secs(60) {
                let message = "the records are erased, but a long transaction keeps their old rows in \
                    the database's files; erase again once it has ended";
                return Err(Error::Conflict(message.into()));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let size = "SELECT pg_total_relation_size('oncegate_state') + pg_total_relation_size('oncegate_audit')";
        let rewrites = rewrite == Rewrite::Always || self.number(size)? <= SMALL_STORE_BYTES;
        // Giving back empty pages at the end would take the lock that decisions need.
        let kind = if rewrites { "FULL" } else { "TRUNCATE false" };
        self.values("SET lock_timeout = '1min'")?;
        self.values(&format!("VACUUM ({kind}) oncegate_state, oncegate_audit"))?;
        self.values("RESET lock_timeout")?;
        Ok(rewrites)
    }
}

fn wait<T>(
    timeout: Duration,
    work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let _inside = RUNTIME.as_ref().map_err(|error| Error::Unavailable(error.to_string()))?.enter();
    let answer = pollster::block_on(tokio::time::timeout(timeout, work)).map_err(|_| too_slow())?;
    answer.map_err(|error| Error::Unavailable(explain(&error)))
}

/// Without the server's detail, which may quote a row.
fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
