//! The statements.

use std::time::Duration;

pub(super) const LAST_SEQ: &str = "SELECT coalesce(max(seq), 0) FROM oncegate_audit";
/// `json` keeps the very text that was hashed; `jsonb` would not.
pub(super) const SCHEMA: &str = "
    CREATE TABLE oncegate_state (key bytea PRIMARY KEY, value bytea NOT NULL);
    -- The planner's samples would keep values past an erasure.
    ALTER TABLE oncegate_state ALTER value SET STATISTICS 0;
    CREATE TABLE oncegate_audit (
        seq bigint PRIMARY KEY, record json NOT NULL, personal json NOT NULL, hash bytea NOT NULL);
    CREATE TABLE oncegate_format (version bigint NOT NULL)";
pub(super) const FETCH: &str = "
    SELECT (SELECT coalesce(max(seq), 0) FROM oncegate_audit), array(
        SELECT (SELECT value FROM oncegate_state WHERE key = wanted)
        FROM unnest($1::bytea[]) WITH ORDINALITY AS keys (wanted, place) ORDER BY place
    ), statement_timestamp()";
pub(super) const SCAN: &str = "
    SELECT key, value FROM (
        SELECT *, sum(length(value)) OVER (ORDER BY key) - length(value) AS bytes_before
        FROM (SELECT * FROM oncegate_state WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3) AS rows
    ) AS page WHERE bytes_before < $4 ORDER BY key";
pub(super) const ENTRIES: &str = "
    SELECT seq, record::text, personal::text, hash FROM (
        SELECT *, sum(bytes) OVER (ORDER BY seq) - bytes AS bytes_before FROM (
            SELECT *, octet_length(personal::text) AS bytes FROM oncegate_audit
            WHERE seq > $1 ORDER BY seq LIMIT $2
        ) AS rows
    ) AS page WHERE bytes_before < $3 ORDER BY seq";
pub(super) const WRITE: &str = "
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

/// Writes only if each key in `$1` has its value in `$2`, the log's length is from `$3` to `$4`, and the
/// lock came within `$5` seconds and before `$12`. It answers as `FETCH` does, with no values if it wrote.
/// It is sent before [`lock`] is answered, so it checks that it runs in that transaction.
///
/// Each record comes without its number. This gives it one, and hashes it as `Entry::leaf_hash` does.
pub(super) const WRITE_IF_RIGHT: &str = r#"
    WITH found AS (
        SELECT place, guess, (SELECT value FROM oncegate_state WHERE key = wanted)
        FROM unnest($1::bytea[], $2::bytea[]) WITH ORDINALITY AS guesses (wanted, guess, place)
    ), log AS (
        SELECT coalesce(max(seq), 0) AS length FROM oncegate_audit
    ), confirmed AS (
        SELECT length FROM log
        WHERE length BETWEEN $3 AND $4 AND statement_timestamp() < now() + make_interval(secs => $5)
        AND statement_timestamp() < $12 AND current_setting('oncegate.has_lock') = 'on'
        AND NOT EXISTS (SELECT FROM found WHERE value IS DISTINCT FROM guess)
    ), put AS (
        INSERT INTO oncegate_state SELECT new.* FROM confirmed, unnest($6::bytea[], $7::bytea[]) AS new
        ON CONFLICT (key) DO UPDATE SET value = excluded.value
    ), deleted AS (
        DELETE FROM oncegate_state WHERE key = ANY ($8::bytea[]) AND EXISTS (SELECT FROM confirmed)
    ), appended AS (
        INSERT INTO oncegate_audit
        SELECT seq, record::json, personal::json, sha256(decode('00', 'hex') || convert_to(record || ending, 'UTF8'))
        FROM (
            SELECT length + place AS seq, '{"seq":' || (length + place) || rest AS record, personal, ending
            FROM confirmed, unnest($9::text[], $10::text[], $11::text[])
                WITH ORDINALITY AS new (rest, personal, ending, place)
        ) AS numbered
    )
    SELECT length, CASE WHEN NOT EXISTS (SELECT FROM confirmed)
        THEN array(SELECT value FROM found ORDER BY place) END, statement_timestamp()
    FROM log"#;

/// Under this isolation, each statement after the lock sees all that its last holder wrote. A replica
/// that is cut off must not keep the lock.
pub(super) fn lock(timeout: Duration) -> String {
    let ms = timeout.as_millis();
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {ms}; \
         SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL enable_seqscan = off; \
         SET LOCAL jit = off; SET LOCAL oncegate.has_lock = on; \
         SELECT pg_advisory_xact_lock(8029464472809403493)",
        3 * ms
    )
}
