//! Takes what has been deleted or overwritten out of the SQLite file.
//!
//! With `secure_delete`, a page is zeroed when it is freed. But a page that stays in use keeps copies
//! of the rows that SQLite has moved out of it, and the first release zeroed nothing. A small file is
//! therefore written anew. In a large one, each page is freed once, in short turns between the commits.

use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, params};

use super::{Sqlite, TABLES, Table};
use crate::store::SMALL_STORE_BYTES;
use crate::{Error, Result, Rewrite};

/// The start of the name of each table and trigger that is made here.
const PREFIX: &str = "scrub_";
const TURN_ROWS: usize = 256;
const TURN_BYTES: i64 = 256 << 10;

pub(super) fn scrub(sqlite: &Sqlite, rewrite: Rewrite) -> Result<()> {
    let scrub = Scrub { sqlite, prefix: format!("{PREFIX}{:016x}", rand::random::<u64>()) };
    let cleared = scrub.clear_file(rewrite);
    // Also after a failure, whose log may have filled the disk.
    let emptied = empty_log(sqlite);
    cleared.and(emptied).map_err(|cause| {
        Error::Conflict(format!(
            "the records are erased, but their old text may be left in {}: {cause}",
            sqlite.path.display()
        ))
    })
}

/// One run, whose tables and triggers have a prefix of their own.
struct Scrub<'s> {
    sqlite: &'s Sqlite,
    prefix: String,
}

impl Scrub<'_> {
    fn clear_file(&self, rewrite: Rewrite) -> Result<()> {
        // An earlier run may have been killed, or be at work on copies of what is now erased.
        self.remove(PREFIX)?;
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let bytes = number(&self.sqlite.writer.lock(), size)?;
        if rewrite == Rewrite::Always || bytes.cast_unsigned() <= SMALL_STORE_BYTES {
            return self
                .sqlite
                .until_unlocked(|| self.sqlite.writer.lock().execute_batch("VACUUM"));
        }
        let replaced = self.zero_free_pages().and_then(|()| self.replace_tables());
        // After a failure too, or else every commit would write twice.
        let removed = self.remove(&self.prefix);
        replaced.and(removed)
    }

    /// Takes every free page into a table, and frees it again.
    fn zero_free_pages(&self) -> Result<()> {
        let [table, _] = &TABLES;
        let filler = self.name(table, "filler");
        self.turn(|db| Ok(db.execute_batch(&table.create(&filler))?))?;
        let fill = format!("INSERT INTO {filler} VALUES (randomblob(16), zeroblob({TURN_BYTES}))");
        while self.turn(|db| {
            let has_free_pages = number(db, "PRAGMA freelist_count")? > 0;
            Ok(has_free_pages && db.execute(&fill, [])? > 0)
        })? {}
        self.remove(&self.prefix)
    }

    /// Fills a copy of each table, which triggers keep up with the commits of every process.
    fn replace_tables(&self) -> Result<()> {
        self.turn(|db| {
            if !named(db, "table", PREFIX)?.is_empty() {
                return Err(Error::Conflict("another erasure is at work; erase again".into()));
            }
            require_no_dependants(db)?;
            TABLES.iter().try_for_each(|table| Ok(db.execute_batch(&self.start_copy(table))?))
        })?;
        for table in &TABLES {
            self.fill_copy(table)?;
        }
        self.turn(|db| {
            self.require_own_triggers(db)?;
            drop_triggers(db, &self.prefix)?;
            require_no_dependants(db)?;
            for table in &TABLES {
                let Table { name, .. } = table;
                let old = self.name(table, "old");
                let copy = self.name(table, "copy");
                db.execute_batch(&format!(
                    "ALTER TABLE {name} RENAME TO {old}; ALTER TABLE {copy} RENAME TO {name}"
                ))?;
            }
            Ok(())
        })
    }

    fn start_copy(&self, table: &Table) -> String {
        let Table { name, key, .. } = table;
        let copy = self.name(table, "copy");
        let delete = format!("DELETE FROM {copy} WHERE {key} = OLD.{key};");
        let insert = format!("INSERT INTO {copy} SELECT * FROM {name} WHERE {key} = NEW.{key};");
        format!(
            "{};
            CREATE TRIGGER {copy}_insert AFTER INSERT ON {name} BEGIN {insert} END;
            CREATE TRIGGER {copy}_update AFTER UPDATE ON {name} BEGIN {delete} {insert} END;
            CREATE TRIGGER {copy}_delete AFTER DELETE ON {name} BEGIN {delete} END",
            table.create(&copy)
        )
    }

    fn fill_copy(&self, table: &Table) -> Result<()> {
        let Table { name, .. } = table;
        let copy = self.name(table, "copy");
        let insert = format!(
            "INSERT OR IGNORE INTO {copy} SELECT * FROM {name} WHERE rowid > ? AND rowid <= ?"
        );
        // Later rows come by the triggers.
        let last = format!("SELECT coalesce(max(rowid), 0) FROM {name}");
        let last = number(&self.sqlite.writer.lock(), &last)?;
        let mut reached = 0;
        while reached < last {
            reached = self.turn(|db| {
                self.require_own_triggers(db)?;
                let end = end_of_turn(db, table, name, reached)?.unwrap_or(last);
                db.execute(&insert, params![reached, end])?;
                Ok(end)
            })?;
        }
        Ok(())
    }

    /// Drops the triggers and tables whose names start with `prefix`, a few rows at a time.
    fn remove(&self, prefix: &str) -> Result<()> {
        let names = self.turn(|db| {
            drop_triggers(db, prefix)?;
            named(db, "table", prefix)
        })?;
        for name in &names {
            let Some(table) = TABLES.iter().find(|table| name.ends_with(table.name)) else {
                continue;
            };
            while self.turn(|db| shrink(db, table, name))? {}
        }
        Ok(())
    }

    /// INVARIANT: a copy takes its table's place only if it has missed no commit.
    fn require_own_triggers(&self, db: &Connection) -> Result<()> {
        match named(db, "trigger", &self.prefix)?.is_empty() {
            true => Err(Error::Conflict("a later erasure has taken over, and clears it".into())),
            false => Ok(()),
        }
    }

    /// One commit, and then as long a pause, in which others commit.
    fn turn<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let writer = self.sqlite.writer.lock();
        let start = Instant::now();
        let result = self.sqlite.write(&writer, || work(&writer));
        drop(writer);
        std::thread::sleep(start.elapsed());
        result
    }

    fn name(&self, table: &Table, role: &str) -> String {
        format!("{}_{role}_{}", self.prefix, table.name)
    }
}

/// Deletes a turn's rows of `name`, or else the table itself. Returns whether it is still there.
fn shrink(db: &Connection, like: &Table, name: &str) -> Result<bool> {
    if named(db, "table", name)?.is_empty() {
        return Ok(false);
    }
    let end = end_of_turn(db, like, name, 0)?;
    match end {
        Some(end) => db.execute(&format!("DELETE FROM {name} WHERE rowid <= ?"), [end])?,
        None => db.execute(&format!("DROP TABLE {name}"), [])?,
    };
    Ok(end.is_some())
}

/// The last of the rows past `after` that one turn takes.
fn end_of_turn(db: &Connection, like: &Table, name: &str, after: i64) -> Result<Option<i64>> {
    let sql = format!(
        "SELECT rowid, octet_length({}) FROM {name} WHERE rowid > ? ORDER BY rowid LIMIT {TURN_ROWS}",
        like.large
    );
    let mut select = db.prepare(&sql)?;
    let mut rows = select.query([after])?;
    let mut end = None;
    let mut bytes = 0;
    while bytes < TURN_BYTES
        && let Some(row) = rows.next()?
    {
        end = Some(row.get(0)?);
        bytes += row.get::<_, i64>(1)?;
    }
    Ok(end)
}

fn drop_triggers(db: &Connection, prefix: &str) -> Result<()> {
    for name in named(db, "trigger", prefix)? {
        db.execute_batch(&format!("DROP TRIGGER {name}"))?;
    }
    Ok(())
}

/// What someone has tied to a table would go with the old one.
fn require_no_dependants(db: &Connection) -> Result<()> {
    let sql = "SELECT count(*) FROM sqlite_schema WHERE type = 'view' \
        OR type != 'table' AND sql NOT NULL AND tbl_name IN ('state', 'audit')";
    if number(db, sql)? > 0 {
        let message = "a view, trigger or index is tied to the tables, so they cannot be replaced \
            while calls go on; erase again with --rewrite-files at a quiet time";
        return Err(Error::Conflict(message.into()));
    }
    Ok(())
}

fn named(db: &Connection, kind: &str, prefix: &str) -> Result<Vec<String>> {
    let sql = "SELECT name FROM sqlite_schema WHERE type = ? AND instr(name, ?) = 1";
    let mut select = db.prepare_cached(sql)?;
    let names = select.query_map([kind, prefix], |row| row.get(0))?;
    Ok(names.collect::<rusqlite::Result<_>>()?)
}

fn number(db: &Connection, sql: &str) -> Result<i64> {
    Ok(db.query_row(sql, [], |row| row.get(0))?)
}

/// The write-ahead log holds old pages too. Commits go on between the tries.
fn empty_log(sqlite: &Sqlite) -> Result<()> {
    let start = Instant::now();
    loop {
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        let is_busy = match sqlite.writer.lock().query_row(checkpoint, [], |row| row.get(0)) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => true,
            answer => answer?,
        };
        if !is_busy {
            return Ok(());
        }
        if start.elapsed() > sqlite.lock_timeout {
            let message = "a long read, such as a backup, holds its write-ahead log; erase again";
            return Err(Error::Conflict(message.into()));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
