//! Redis. A commit is one script that compares the ledger's version and writes.
//!
//! That comparison is what keeps the promises. The turn, a list with one element, only keeps
//! replicas from working in vain, so whoever has waited for it long enough goes ahead without it.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use oncegate_core::Entry;
use redis::{Client, Connection, ConnectionInfo, Script, cmd, from_redis_value};

use super::remote::{Link, Remote, patience, require_setting};
use super::{Changes, Pair, READ_BYTES, stored_hash};
use crate::format::Format;
use crate::{Error, IfAbsent, Options, Result, Rewrite};

const FORMAT: &str = "{oncegate}:format";
/// Random, and replaced by each commit.
const VERSION: &str = "{oncegate}:version";
const TURN: &str = "{oncegate}:turn";
const STATE: &str = "{oncegate}:state";
/// The fields of `STATE`, in order.
const KEYS: &str = "{oncegate}:keys";
/// Each element is a leaf hash, a record, a line feed and a personal part.
const AUDIT: &str = "{oncegate}:audit";
const SAFE_SETTINGS: [[&str; 2]; 4] = [
    ["maxmemory-policy", "noeviction"],
    ["appendonly", "yes"],
    ["appendfsync", "always"],
    ["no-appendfsync-on-rewrite", "no"],
];

/// Only its first write can be refused for lack of memory, so it never stops half way.
static COMMIT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local version, turn, state, keys, audit, format = unpack(KEYS)
        local is_current = (redis.call('GET', version) or '') == ARGV[1]
        if is_current then
            redis.call('SET', version, ARGV[2])
            for i = 3, #ARGV, 3 do
                local change, key, value = ARGV[i], ARGV[i + 1], ARGV[i + 2]
                if change == 'put' then
                    if redis.call('HSET', state, key, value) == 1 then redis.call('ZADD', keys, 0, key) end
                elseif change == 'delete' then
                    redis.call('HDEL', state, key)
                    redis.call('ZREM', keys, key)
                elseif change == 'upgrade' then
                    redis.call('SET', format, value)
                elseif change == 'erase' then
                    redis.call('LSET', audit, key, value)
                else
                    redis.call('RPUSH', audit, value)
                end
            end
        end
        if redis.call('LLEN', turn) == 0 then redis.call('RPUSH', turn, '') end
        return is_current",
    )
});

static SCAN: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local page, bytes = {}, 0
        for _, key in ipairs(redis.call('ZRANGEBYLEX', KEYS[1], ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])) do
            local value = redis.call('HGET', KEYS[2], key)
            table.insert(page, key)
            table.insert(page, value)
            bytes = bytes + #value
            if bytes >= tonumber(ARGV[4]) then break end
        end
        return page",
    )
});

/// Finding a place in a list takes a walk, so it takes several entries each time.
static ENTRIES: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local page, bytes, first, limit = {}, 0, tonumber(ARGV[1]), tonumber(ARGV[2])
        while #page < limit do
            local from = first + #page
            local to = from + math.min(31, limit - #page - 1)
            local some = redis.call('LRANGE', KEYS[1], string.format('%d', from), string.format('%d', to))
            if #some == 0 then break end
            for _, element in ipairs(some) do
                table.insert(page, element)
                bytes = bytes + #element
                if bytes >= tonumber(ARGV[3]) then return page end
            end
        end
        return page",
    )
});

struct Redis {
    connection: Connection,
    timeout: Duration,
    /// As of `begin`.
    version: String,
}

pub(crate) fn open(url: &str, options: &Options, if_absent: IfAbsent) -> Result<Remote> {
    let address: ConnectionInfo = url.parse().map_err(|error| {
        Error::Incompatible(format!("`ledger.url` is not a Redis URL: {error}"))
    })?;
    let greeting = address.redis_settings().clone().set_skip_set_lib_name();
    let client = Client::open(address.set_redis_settings(greeting))?;
    let (timeout, accept_risk) = (options.network_timeout, options.accept_risk);
    let mut first = Redis::connect(&client, timeout, accept_risk)?;
    if if_absent == IfAbsent::Create {
        cmd("SETNX").arg(FORMAT).arg(Format::One as u8).exec(&mut first.connection)?;
    }
    let version: Option<u64> = cmd("GET").arg(FORMAT).query(&mut first.connection)?;
    Format::numbered(version.ok_or(Error::Absent)?, "the database")?;
    let connect = move || Ok(Box::new(Redis::connect(&client, timeout, accept_risk)?) as _);
    Ok(Remote::new(Box::new(first), Box::new(connect), timeout))
}

impl Redis {
    /// Each connection checks the settings, since it may reach another server than the last did.
    fn connect(client: &Client, timeout: Duration, accept_risk: bool) -> Result<Self> {
        // The crate waits this long for `AUTH`, and again for `SELECT`.
        let mut connection = client.get_connection_with_timeout(timeout / 2)?;
        connection.set_read_timeout(Some(timeout))?;
        connection.set_write_timeout(Some(timeout))?;
        for [name, safe] in SAFE_SETTINGS.into_iter().filter(|_| !accept_risk) {
            let found: HashMap<String, String> =
                match cmd("CONFIG").arg("GET").arg(name).query(&mut connection) {
                    Err(refusal) if matches!(refusal.code(), Some("ERR" | "NOPERM")) => {
                        HashMap::new()
                    }
                    found => found?,
                };
            require_setting(
                name,
                found.get(name).map_or("hidden from this account", |value| value),
                &[safe],
            )?;
        }
        Ok(Self { connection, timeout, version: String::new() })
    }
}

impl Link for Redis {
    fn begin(&mut self) -> Result<u64> {
        let mut begin = redis::pipe();
        begin.blpop(TURN, self.timeout.as_secs_f64() / 4.0).get(VERSION).llen(AUDIT);
        // Not `query`, which sits out a timeout for each command of a pipeline.
        self.connection.send_packed_command(&begin.get_packed_pipeline())?;
        let mut answer = || self.connection.recv_response()?.extract_error();
        let (_turn, version, last_seq) = (answer()?, answer()?, answer()?);
        let parsed = from_redis_value(redis::Value::Array(vec![version, last_seq]));
        let (version, last_seq): (Option<String>, u64) = parsed.map_err(redis::RedisError::from)?;
        self.version = version.unwrap_or_default();
        Ok(last_seq)
    }

    fn write(&mut self, changes: &Changes) -> Result<bool> {
        let element = |entry: &Entry| {
            [&entry.hash.0, entry.record.as_bytes(), b"\n", entry.personal.as_bytes()].concat()
        };
        let mut commit = COMMIT.key(&[VERSION, TURN, STATE, KEYS, AUDIT, FORMAT]);
        commit.arg(&self.version).arg(format!("{:032x}", rand::random::<u128>()));
        for (key, value) in changes.puts() {
            commit.arg(("put", key, value));
        }
        for key in changes.deletes() {
            commit.arg(("delete", key, ""));
        }
        for entry in &changes.erased {
            commit.arg(("erase", entry.seq - 1, element(entry)));
        }
        for entry in &changes.appended {
            commit.arg(("append", "", element(entry)));
        }
        if let Some(format) = changes.upgrade {
            commit.arg(("upgrade", "", format as u8));
        }
        self.connection.set_read_timeout(Some(patience(self.timeout, changes.bytes())))?;
        let is_written = commit.invoke(&mut self.connection)?;
        self.connection.set_read_timeout(Some(self.timeout))?;
        Ok(is_written)
    }

    fn fetch(&mut self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(cmd("HMGET").arg(STATE).arg(keys).query(&mut self.connection)?)
    }

    fn scan(&mut self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        let [after, before] = [after, before].map(|bound| [b"(", bound].concat());
        let mut scan = SCAN.key(&[KEYS, STATE]);
        Ok(scan.arg((after, before, limit, READ_BYTES)).invoke(&mut self.connection)?)
    }

    fn last_seq(&mut self) -> Result<u64> {
        Ok(cmd("LLEN").arg(AUDIT).query(&mut self.connection)?)
    }

    fn entries(&mut self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        let first = after.min(1 << 62);
        let mut read = ENTRIES.key(AUDIT);
        let elements: Vec<Vec<u8>> =
            read.arg((first.min(1 << 52), limit, READ_BYTES)).invoke(&mut self.connection)?;
        let entry = |(element, seq): (&Vec<u8>, u64)| {
            let (hash, text) = element.split_at(element.len().min(32));
            let text = String::from_utf8_lossy(text);
            let (record, personal) = text.split_once('\n').unwrap_or((&text, ""));
            Entry { seq, record: record.into(), personal: personal.into(), hash: stored_hash(hash) }
        };
        Ok(elements.iter().zip(first + 1..).map(entry).collect())
    }

    /// The append-only file holds every old value until it is rewritten, which holds up nobody.
    fn scrub(&mut self, _: Rewrite) -> Result<bool> {
        let is_busy = |connection: &mut Connection| {
            let info: String = cmd("INFO").arg("persistence").query(connection)?;
            Ok::<_, Error>(
                info.contains("aof_rewrite_in_progress:1")
                    || info.contains("aof_rewrite_scheduled:1"),
            )
        };
        let wait = |connection: &mut Connection| {
            while is_busy(connection)? {
                std::thread::sleep(Duration::from_millis(50));
            }
            Ok::<_, Error>(())
        };
        wait(&mut self.connection)?;
        // If another rewrite has begun since that wait, it does as well.
        if let Err(refusal) = cmd("BGREWRITEAOF").exec(&mut self.connection)
            && !refusal.to_string().contains("already in progress")
        {
            return Err(refusal.into());
        }
        wait(&mut self.connection).map(|()| true)
    }
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        if error.is_timeout() {
            super::remote::too_slow()
        } else {
            Self::Unavailable(error.to_string())
        }
    }
}
