//! Writing the tables' files anew, so that no erased bytes stay in their free space.
//!
//! A small store is rewritten at once. A large one is copied to new tables in short turns, while a
//! trigger keeps the copies up to date, and these then take the old tables' place.

use std::time::{Duration, Instant};

use super::connection::Connection;
use super::sql;
use crate::store::{READ_BYTES, SMALL_STORE_BYTES};
use crate::{Error, Result, Rewrite};

/// The log comes first, since a backup reads it first and must never see only one table replaced.
const TABLES: [Table; 2] = [
    Table { name: "oncegate_audit", key: "seq", before_first: "0", large: "personal" },
    Table { name: "oncegate_state", key: "key", before_first: "", large: "value" },
];
const BOTH: &str = "('oncegate_audit'::regclass, 'oncegate_state'::regclass)";
const ROWS_PER_TURN: usize = 500;
/// For others' long transactions.
const WAIT_MAX: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);

struct Table {
    name: &'static str,
    key: &'static str,
    /// A key that is less than any.
    before_first: &'static str,
    /// The column that makes a row large.
    large: &'static str,
}

pub(super) fn scrub(connection: &mut Connection, rewrite: Rewrite) -> Result<()> {
    let turn = sql::lock(connection.timeout * 10);
    connection.timeout = Duration::from_secs(24 * 3600);
    let foreign =
        format!("FROM pg_class WHERE oid IN {BOTH} AND NOT pg_has_role(relowner, 'USAGE')");
    if connection.number(&format!("SELECT count(*) {foreign}"))? > 0 {
        return Err(left("this role does not own the tables; erase again as their owner"));
    }
    let size = format!("SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE oid IN {BOTH}");
    if rewrite == Rewrite::Always || connection.number(&size)? <= SMALL_STORE_BYTES {
        return rewrite_at_once(connection);
    }
    if connection.number(&count_dependants())? > 0 {
        return Err(left(
            "a view, trigger, row policy or publication is tied to the tables, so they cannot be \
             replaced while calls go on; erase again with --rewrite-files at a quiet time",
        ));
    }
    let copies = start_copies(connection, &turn)?;
    let replaced = TABLES
        .iter()
        .try_for_each(|table| table.fill_copy(connection, &turn))
        .and_then(|()| replace_tables(connection, &turn, copies));
    if replaced.is_err() {
        // Or else every commit would write twice until the next erasure.
        _ = connection.values("ROLLBACK");
        _ = connection.values(&format!(
            "{turn}; {}; {}; COMMIT",
            require_own(copies),
            drop_copies()
        ));
    }
    replaced.map_err(|cause| left(&format!("{cause}; erase again")))
}

fn left(cause: &str) -> Error {
    Error::Conflict(format!(
        "the records are erased, but their old text is left in the files of oncegate_audit and \
         oncegate_state: {cause}"
    ))
}

/// Decisions wait for this.
fn rewrite_at_once(connection: &mut Connection) -> Result<()> {
    // A rewrite keeps the old rows that any running transaction could still see.
    let newest = connection.number("SELECT txid_current() % 4294967296")?;
    let older = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND \
         greatest(age(backend_xmin), age(backend_xid)) > age('{newest}'::xid)"
    );
    let start = Instant::now();
    while connection.number(&older)? > 0 {
        if start.elapsed() > WAIT_MAX {
            return Err(left("a long transaction still sees it; erase again once that has ended"));
        }
        std::thread::sleep(POLL / 10);
    }
    for Table { name, .. } in TABLES {
        // Unlike a vacuum, this runs in a transaction, and fails where it can do nothing.
        let rewrite = format!("CLUSTER {name} USING {name}_pkey");
        let done = connection
            .values(&format!("BEGIN; SET LOCAL lock_timeout = '1min'; {rewrite}; COMMIT"));
        done.map_err(|cause| left(&cause.to_string()))?;
    }
    Ok(())
}

/// What a new table would not take over.
fn count_dependants() -> String {
    format!(
        "SELECT (SELECT count(*) FROM pg_depend WHERE refobjid IN {BOTH} AND deptype = 'n' \
             AND classid <> 'pg_trigger'::regclass) \
         + (SELECT count(*) FROM pg_trigger WHERE tgrelid IN {BOTH} AND tgname <> 'oncegate_mirror') \
         + (SELECT count(*) FROM pg_class WHERE oid IN {BOTH} AND relrowsecurity) \
         + (SELECT count(*) FROM pg_attribute WHERE attrelid IN {BOTH} AND attacl IS NOT NULL) \
         + (SELECT count(*) FROM pg_publication_tables WHERE tablename LIKE 'oncegate\\_%')"
    )
}

/// Also those of an erasure that was killed, or that is overtaken by this one.
fn drop_copies() -> String {
    let drops = TABLES.map(|Table { name, .. }| {
        format!("DROP FUNCTION IF EXISTS {name}_mirror CASCADE; DROP TABLE IF EXISTS {name}_new")
    });
    drops.join("; ")
}

/// Returns the number by which Postgres knows the log's copy.
fn start_copies(connection: &mut Connection, turn: &str) -> Result<u64> {
    let starts = TABLES.map(|Table { name, key, large, .. }| {
        format!(
            "CREATE TABLE {name}_new (LIKE {name} INCLUDING ALL);
            ALTER TABLE {name}_new ALTER {large} SET STATISTICS 0;
            CREATE FUNCTION {name}_mirror() RETURNS trigger LANGUAGE plpgsql
            SECURITY DEFINER SET search_path FROM CURRENT AS $$ BEGIN
                IF TG_OP <> 'INSERT' THEN DELETE FROM {name}_new WHERE {key} = OLD.{key}; END IF;
                IF TG_OP <> 'DELETE' THEN INSERT INTO {name}_new SELECT NEW.*; END IF;
                RETURN NULL;
            END $$;
            REVOKE ALL ON FUNCTION {name}_mirror FROM PUBLIC;
            CREATE TRIGGER oncegate_mirror AFTER INSERT OR UPDATE OR DELETE ON {name}
            FOR EACH ROW EXECUTE FUNCTION {name}_mirror()"
        )
    });
    let work = format!(
        "{}; {}; SELECT 'oncegate_audit_new'::regclass::oid",
        drop_copies(),
        starts.join("; ")
    );
    let id =
        without_holding_up(connection, turn, &work).map_err(|cause| left(&cause.to_string()))?;
    id.last().and_then(|id| id.parse().ok()).ok_or_else(|| crate::damaged("a number is missing"))
}

impl Table {
    fn fill_copy(&self, connection: &mut Connection, turn: &str) -> Result<()> {
        let Self { name, key, large, .. } = self;
        let mut after = self.before_first.to_owned();
        loop {
            let start = Instant::now();
            // `after` is Postgres's own quoting of a key, or a constant.
            let bound = if after == self.before_first { format!("'{after}'") } else { after };
            let last = connection.values(&format!(
                "{turn}; WITH page AS (
                    SELECT {key} FROM (
                        SELECT {key}, sum(bytes) OVER (ORDER BY {key}) - bytes AS bytes_before FROM (
                            SELECT {key}, pg_column_size({large}) AS bytes FROM {name}
                            WHERE {key} > {bound} ORDER BY {key} LIMIT {ROWS_PER_TURN}
                        ) AS rows
                    ) AS sized WHERE bytes_before < {READ_BYTES}
                ), copied AS (
                    INSERT INTO {name}_new SELECT * FROM {name}
                    WHERE {key} = ANY (array(SELECT {key} FROM page)) ON CONFLICT DO NOTHING
                )
                SELECT quote_literal({key}) FROM page ORDER BY {key} DESC LIMIT 1; COMMIT"
            ))?;
            // The first value is the lock's.
            let Some(next) = last.into_iter().nth(1) else { return Ok(()) };
            after = next;
            std::thread::sleep(start.elapsed());
        }
    }
}

fn replace_tables(connection: &mut Connection, turn: &str, copies: u64) -> Result<()> {
    let swaps = TABLES.map(|Table { name, .. }| {
        format!(
            "DO $$ DECLARE statement text; BEGIN FOR statement IN
                SELECT format('GRANT %s ON {name}_new TO %s%s', privilege_type,
                    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
                FROM pg_class, aclexplode(relacl) WHERE oid = '{name}'::regclass
                UNION ALL SELECT format('ALTER TABLE {name}_new OWNER TO %s', relowner::regrole)
                FROM pg_class WHERE oid = '{name}'::regclass
            LOOP EXECUTE statement; END LOOP; END $$;
            DROP TABLE {name}; DROP FUNCTION {name}_mirror;
            ALTER TABLE {name}_new RENAME TO {name}; ALTER INDEX {name}_new_pkey RENAME TO {name}_pkey"
        )
    });
    let work = format!("{}; {}", require_own(copies), swaps.join("; "));
    without_holding_up(connection, turn, &work).map(drop)
}

/// Fails if another erasure has begun copies of its own.
fn require_own(copies: u64) -> String {
    format!(
        "DO $$ BEGIN IF to_regclass('oncegate_audit_new')::oid IS DISTINCT FROM {copies}::oid THEN \
         RAISE 'another erasure came in between'; END IF; END $$"
    )
}

/// Runs `work` with both tables to itself. Decisions would queue behind a long wait for that, so it
/// gives up soon and tries again.
fn without_holding_up(connection: &mut Connection, turn: &str, work: &str) -> Result<Vec<String>> {
    let lock = format!("{turn}; SET LOCAL lock_timeout = 100; LOCK oncegate_audit, oncegate_state");
    let start = Instant::now();
    while let Err(cause) = connection.values(&lock) {
        connection.values("ROLLBACK")?;
        if start.elapsed() > WAIT_MAX {
            return Err(cause);
        }
        std::thread::sleep(POLL);
    }
    connection.values(&format!("{work}; COMMIT"))
}
