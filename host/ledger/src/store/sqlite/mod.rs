//! The embedded back end. Several processes on one host may share the file.

mod scrub;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use oncegate_core::Entry;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};

use super::{Backend, Changes, Pair, READ_BYTES, Snapshot, stored_hash};
use crate::format::{FORMAT, require_known};
use crate::{Error, IfAbsent, Result, Rewrite};

const TABLES: [Table; 2] = [
    // It keeps its rowid: without one, SQLite reads a whole large value to compare its key.
    Table {
        name: "state",
        columns: "key BLOB PRIMARY KEY, value BLOB NOT NULL",
        key: "key",
        large: "value",
    },
    Table {
        name: "audit",
        columns: "seq INTEGER PRIMARY KEY, record TEXT NOT NULL, personal TEXT NOT NULL, \
            hash BLOB NOT NULL",
        key: "seq",
        large: "personal",
    },
];
const IDLE_READERS_MAX: usize = 16;

struct Table {
    name: &'static str,
    columns: &'static str,
    key: &'static str,
    /// The column that makes a row large.
    large: &'static str,
}

impl Table {
    fn create(&self, name: &str) -> String {
        format!("CREATE TABLE {name} ({}) STRICT", self.columns)
    }
}

pub(crate) struct Sqlite {
    path: PathBuf,
    lock_timeout: Duration,
    writer: Mutex<Connection>,
    idle_readers: Mutex<Vec<Connection>>,
}

impl Sqlite {
    pub(crate) fn open(path: &Path, lock_timeout: Duration, if_absent: IfAbsent) -> Result<Self> {
        let writer = Mutex::new(connect(path, lock_timeout)?);
        let sqlite =
            Self { path: path.into(), lock_timeout, writer, idle_readers: Mutex::default() };
        let writer = sqlite.writer.lock();
        let version =
            || writer.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0));
        if version()? == 0 {
            if if_absent == IfAbsent::Fail {
                return Err(Error::Absent);
            }
            sqlite.until_unlocked(|| writer.pragma_update(None, "journal_mode", "WAL"))?;
            sqlite.write(&writer, || {
                if version()? == 0 {
                    for table in &TABLES {
                        writer.execute_batch(&table.create(table.name))?;
                    }
                    writer.pragma_update(None, "user_version", FORMAT)?;
                }
                Ok(())
            })?;
        }
        require_known(version()?.cast_unsigned(), &path.display().to_string())?;
        // SQLite's own waits grow to 100 ms, which lets a busy neighbour starve this process.
        writer.busy_timeout(Duration::from_millis(3))?;
        // Every caller waits for a checkpoint, and a longer log holds the same few pages more often.
        writer.pragma_update(None, "wal_autocheckpoint", 4000)?;
        // A page is zeroed when it is freed, on which an erasure relies.
        writer.pragma_update(None, "secure_delete", "ON")?;
        drop(writer);
        Ok(sqlite)
    }

    fn write<T>(&self, writer: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // A transaction that starts as a read fails at once when it has to wait to write.
        self.until_unlocked(|| run(writer, "BEGIN IMMEDIATE"))?;
        let _unless_committed = Rollback(writer);
        let done = work()?;
        run(writer, "COMMIT")?;
        Ok(done)
    }

    fn until_unlocked(&self, attempt: impl Fn() -> rusqlite::Result<()>) -> Result<()> {
        let start = Instant::now();
        loop {
            match attempt() {
                Err(error) if is_busy(&error) && start.elapsed() < self.lock_timeout => {
                    std::thread::yield_now();
                }
                result => return Ok(result?),
            }
        }
    }
}

impl Backend for Sqlite {
    fn is_remote(&self) -> bool {
        false
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        let idle = self.idle_readers.lock().pop();
        let connection = idle.map_or_else(|| connect(&self.path, self.lock_timeout), Ok)?;
        run(&connection, "BEGIN")?;
        Ok(Box::new(Reader { sqlite: self, connection: Some(connection) }))
    }

    fn commit(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<Changes>) -> Result<()> {
        let writer = self.writer.lock();
        self.write(&writer, || {
            let changes = work(&*writer)?;
            let mut put = writer.prepare_cached(
                "INSERT INTO state VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
            )?;
            let mut delete = writer.prepare_cached("DELETE FROM state WHERE key = ?")?;
            let mut append = writer.prepare_cached("INSERT INTO audit VALUES (?, ?, ?, ?)")?;
            changes.puts().try_for_each(|pair| put.execute(pair).map(drop))?;
            changes.deletes().try_for_each(|key| delete.execute([key]).map(drop))?;
            for Entry { seq, record, personal, hash } in &changes.appended {
                append.execute(params![seq.cast_signed(), record, personal, hash.0])?;
            }
            for Entry { seq, personal, .. } in &changes.erased {
                let sql = "UPDATE audit SET personal = ? WHERE seq = ?";
                writer.prepare_cached(sql)?.execute(params![personal, seq.cast_signed()])?;
            }
            if let Some(seq) = changes.removed_through {
                writer
                    .prepare_cached("DELETE FROM audit WHERE seq <= ?")?
                    .execute([seq.cast_signed()])?;
            }
            if changes.upgrades {
                writer.pragma_update(None, "user_version", FORMAT)?;
            }
            Ok(())
        })
    }

    fn scrub(&self, rewrite: Rewrite) -> Result<()> {
        scrub::scrub(self, rewrite)
    }
}

fn connect(path: &Path, lock_timeout: Duration) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(lock_timeout)?;
    // INVARIANT: a commit survives the loss of power. Neither setting is kept in the file.
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    Ok(connection)
}

fn run(connection: &Connection, sql: &str) -> rusqlite::Result<()> {
    connection.prepare_cached(sql)?.execute([]).map(drop)
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

struct Rollback<'c>(&'c Connection);

impl Drop for Rollback<'_> {
    fn drop(&mut self) {
        if !self.0.is_autocommit() {
            // Should this fail too, so does the next `BEGIN`, and the gate stays closed.
            _ = run(self.0, "ROLLBACK");
        }
    }
}

/// A read transaction on a connection that goes back to the pool.
struct Reader<'s> {
    sqlite: &'s Sqlite,
    connection: Option<Connection>,
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        let ended = self.connection.take().filter(|connection| run(connection, "COMMIT").is_ok());
        let mut idle = self.sqlite.idle_readers.lock();
        if idle.len() < IDLE_READERS_MAX {
            idle.extend(ended);
        }
    }
}

trait Connected {
    fn connection(&self) -> rusqlite::Result<&Connection>;
}

impl Connected for Connection {
    fn connection(&self) -> rusqlite::Result<&Connection> {
        Ok(self)
    }
}

impl Connected for Reader<'_> {
    fn connection(&self) -> rusqlite::Result<&Connection> {
        self.connection.as_ref().ok_or(rusqlite::Error::InvalidQuery)
    }
}

impl<C: Connected> Snapshot for C {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut select =
            self.connection()?.prepare_cached("SELECT value FROM state WHERE key = ?")?;
        Ok(select.query_row([key], |row| row.get(0)).optional()?)
    }

    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        let sql = "SELECT key, value FROM state WHERE key > ? AND key < ? ORDER BY key";
        let mut select = self.connection()?.prepare_cached(sql)?;
        let entries = select.query_map([after, before], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let (mut page, mut bytes) = (Vec::<Pair>::new(), 0);
        for pair in entries.take(limit) {
            bytes += page.push_mut(pair?).1.len();
            if bytes >= READ_BYTES {
                break;
            }
        }
        Ok(page)
    }

    fn last_seq(&self) -> Result<u64> {
        let mut select = self.connection()?.prepare_cached("SELECT max(seq) FROM audit")?;
        Ok(select.query_row([], |row| row.get::<_, Option<i64>>(0))?.unwrap_or(0).cast_unsigned())
    }

    fn entries(&self, after: u64, take: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        let sql = "SELECT seq, record, personal, hash FROM audit WHERE seq > ? ORDER BY seq";
        let mut select = self.connection()?.prepare_cached(sql)?;
        let mut rows = select.query([i64::try_from(after).unwrap_or(i64::MAX)])?;
        while let Some(row) = rows.next()? {
            let bytes =
                |column| row.get_ref(column).map(|value| value.as_bytes().unwrap_or_default());
            let text =
                |column| bytes(column).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
            let seq = row.get::<_, i64>(0)?.cast_unsigned();
            if !take(Entry {
                seq,
                record: text(1)?,
                personal: text(2)?,
                hash: stored_hash(bytes(3)?),
            }) {
                break;
            }
        }
        Ok(())
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
