//! Redis. A commit is one script that compares the ledger's version and writes.
//!
//! That comparison is what keeps the promises. The turn, a list with one element, only keeps
//! replicas from working in vain, so whoever has waited for it long enough goes ahead without it.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use oncegate_core::Entry;
use redis::{
    Client, Connection, ConnectionInfo, Script, TlsCertificates, Value, cmd, from_redis_value,
};

use super::remote::{Fetched, Link, Remote, accepts, patience, require_setting};
use super::{Changes, Pair, READ_BYTES, Values, stored_hash};
use crate::format::{self, require_known};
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
/// How many elements have left the start of `AUDIT`.
const REMOVED: &str = "{oncegate}:removed";
/// During a backup, what each key that has changed held at its start: `0`, or `1` and the value. The
/// empty field has the backup's id.
const EARLIER: &str = "{oncegate}:earlier";
const BACKUP_SECONDS_MAX: u32 = 24 * 3600;
const SAFE_SETTINGS: [[&str; 2]; 4] = [
    ["maxmemory-policy", "noeviction"],
    ["appendonly", "yes"],
    ["appendfsync", "always"],
    ["no-appendfsync-on-rewrite", "no"],
];

/// Only its first write can be refused for lack of memory, so it never stops half way.
static COMMIT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local version, turn, state, keys, audit, format, removed, earlier = unpack(KEYS)
        local is_current = (redis.call('GET', version) or '') == ARGV[1]
        if is_current then
            redis.call('SET', version, ARGV[2])
            local gone = tonumber(redis.call('GET', removed) or 0)
            local is_backed_up = redis.call('EXISTS', earlier) == 1
            for i = 3, #ARGV, 3 do
                local change, key, value = ARGV[i], ARGV[i + 1], ARGV[i + 2]
                if is_backed_up and (change == 'put' or change == 'delete') then
                    local old = redis.call('HGET', state, key)
                    redis.call('HSETNX', earlier, key, old and '1' .. old or '0')
                elseif is_backed_up and (change == 'erase' or change == 'remove') then
                    redis.call('UNLINK', earlier)
                    is_backed_up = false
                end
                if change == 'put' then
                    if redis.call('HSET', state, key, value) == 1 then redis.call('ZADD', keys, 0, key) end
                elseif change == 'delete' then
                    redis.call('HDEL', state, key)
                    redis.call('ZREM', keys, key)
                elseif change == 'upgrade' then
                    redis.call('SET', format, value)
                elseif change == 'erase' then
                    redis.call('LSET', audit, string.format('%d', key - gone), value)
                elseif change == 'remove' then
                    redis.call('LTRIM', audit, string.format('%d', key - gone), -1)
                    redis.call('SET', removed, key)
                    gone = tonumber(key)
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

/// Finding a place in a list takes a walk, so it takes several entries each time. The script copies all
/// that it takes, so it starts with one, and takes no more than would fit at the largest size so far.
static ENTRIES: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local gone = tonumber(redis.call('GET', KEYS[2]) or 0)
        local page, bytes, first, limit = {}, 0, math.max(ARGV[1] - gone, 0), tonumber(ARGV[2])
        local largest = 1
        while #page < limit do
            local from = first + #page
            local fitting = math.floor((ARGV[3] - bytes) / largest)
            local to = from + math.min(31, limit - #page - 1, 3 * #page, fitting)
            local some = redis.call('LRANGE', KEYS[1], string.format('%d', from), string.format('%d', to))
            if #some == 0 then break end
            for _, element in ipairs(some) do
                table.insert(page, element)
                bytes = bytes + #element
                largest = math.max(largest, #element)
                if bytes >= tonumber(ARGV[3]) then return {gone, page} end
            end
        end
        return {gone, page}",
    )
});

/// Not a pipeline, which would sit out a timeout for each of its commands.
static LENGTH: LazyLock<Script> = LazyLock::new(|| {
    Script::new("return {redis.call('LLEN', KEYS[1]), redis.call('GET', KEYS[2])}")
});

struct Redis {
    connection: Connection,
    timeout: Duration,
    /// As of `begin`.
    version: String,
    /// As of `hold_still`.
    backup_id: String,
}

pub(crate) fn open(url: &str, options: &Options, if_absent: IfAbsent) -> Result<Remote> {
    let address: ConnectionInfo = url.parse().map_err(|error| {
        Error::Incompatible(format!("`ledger.url` is not a Redis URL: {error}"))
    })?;
    let greeting = address.redis_settings().clone().set_skip_set_lib_name();
    let address = address.set_redis_settings(greeting);
    let client = match &options.root_certificate {
        Some(path) => {
            let pem = std::fs::read(path).map_err(|error| {
                Error::Incompatible(format!("the root certificate {}: {error}", path.display()))
            })?;
            Client::build_with_tls(
                address,
                TlsCertificates { client_tls: None, root_cert: Some(pem) },
            )?
        }
        None => Client::open(address)?,
    };
    let (timeout, options) = (options.network_timeout, options.clone());
    let mut first = Redis::connect(&client, &options)?;
    if if_absent == IfAbsent::Create {
        cmd("SETNX").arg(FORMAT).arg(format::FORMAT).exec(&mut first.connection)?;
    }
    let version: Option<u64> = cmd("GET").arg(FORMAT).query(&mut first.connection)?;
    require_known(version.ok_or(Error::Absent)?, "the database")?;
    let connect = move || Ok(Box::new(Redis::connect(&client, &options)?) as _);
    Ok(Remote::new(Box::new(first), Box::new(connect), timeout))
}

impl Redis {
    /// Each connection checks the settings, since it may reach another server than the last did.
    fn connect(client: &Client, options: &Options) -> Result<Self> {
        let timeout = options.network_timeout;
        // The crate waits this long for `AUTH`, and again for `SELECT`.
        let mut connection = client.get_connection_with_timeout(timeout / 2)?;
        connection.set_read_timeout(Some(timeout))?;
        connection.set_write_timeout(Some(timeout))?;
        for [name, safe] in SAFE_SETTINGS.into_iter().filter(|[name, _]| !accepts(options, name)) {
            let found: HashMap<String, String> =
                match cmd("CONFIG").arg("GET").arg(name).query(&mut connection) {
                    Err(refusal) if matches!(refusal.code(), Some("ERR" | "NOPERM")) => {
                        HashMap::new()
                    }
                    found => found?,
                };
            match found.get(name) {
                Some(value) => require_setting(options, name, value, &[safe])?,
                None if accepts(options, "hidden-settings") => {}
                None => {
                    return Err(Error::Incompatible(format!(
                        "the database's `{name}` is hidden from this account; see with its provider that it is \
                         {safe}, and add \"hidden-settings\" to `ledger.accepted_risks`"
                    )));
                }
            }
        }
        Ok(Self { connection, timeout, version: String::new(), backup_id: String::new() })
    }

    /// Runs a command that works in the background, until its report has the line `success`.
    fn write_anew(&mut self, command: &str, success: &str) -> Result<()> {
        loop {
            self.report_when_idle()?;
            match cmd(command).exec(&mut self.connection) {
                Err(refusal) if refusal.to_string().contains("in progress") => {}
                Err(refusal) if refusal.to_string().contains("child process is active") => {}
                started => break started?,
            }
        }
        match self.report_when_idle()?.contains(success) {
            true => Ok(()),
            false => Err(Error::Unavailable("Redis could not write it".into())),
        }
    }

    fn report_when_idle(&mut self) -> Result<String> {
        const BUSY: [&str; 3] =
            ["aof_rewrite_in_progress:1", "aof_rewrite_scheduled:1", "rdb_bgsave_in_progress:1"];
        loop {
            std::thread::sleep(Duration::from_millis(50));
            let report: String = cmd("INFO").arg("persistence").query(&mut self.connection)?;
            if !BUSY.iter().any(|line| report.contains(line)) {
                return Ok(report);
            }
        }
    }
}

impl Link for Redis {
    fn begin(&mut self, keys: &[Vec<u8>]) -> Result<Fetched> {
        let mut begin = redis::pipe();
        begin.blpop(TURN, self.timeout.as_secs_f64() / 4.0).get(VERSION).llen(AUDIT).get(REMOVED);
        if !keys.is_empty() {
            begin.cmd("HMGET").arg(STATE).arg(keys);
        }
        // Not `query`, which sits out a timeout for each command of a pipeline.
        self.connection.send_packed_command(&begin.get_packed_pipeline())?;
        let mut answer = || self.connection.recv_response()?.extract_error();
        let (_turn, version, kept, removed) = (answer()?, answer()?, answer()?, answer()?);
        let values = if keys.is_empty() { Value::Array(Vec::new()) } else { answer()? };
        let parsed = from_redis_value(Value::Array(vec![version, kept, removed, values]));
        let (version, kept, removed, values): (Option<String>, u64, Option<u64>, _) =
            parsed.map_err(redis::RedisError::from)?;
        self.version = version.unwrap_or_default();
        Fetched::new(keys, values, kept + removed.unwrap_or(0))
    }

    fn hold_still(&mut self) -> Result<u64> {
        self.backup_id = format!("{:032x}", rand::random::<u128>());
        let mut start = redis::pipe();
        start.unlink(EARLIER).ignore().hset(EARLIER, "", &self.backup_id).ignore();
        start.expire(EARLIER, BACKUP_SECONDS_MAX.into()).ignore();
        let (kept, removed): (u64, Option<u64>) =
            start.atomic().llen(AUDIT).get(REMOVED).query(&mut self.connection)?;
        Ok(kept + removed.unwrap_or(0))
    }

    fn earlier_values(&mut self, take: &mut dyn FnMut(Values) -> Result<()>) -> Result<()> {
        let mut cursor = 0;
        loop {
            let (next, page): (u64, Vec<Pair>) =
                cmd("HSCAN").arg((EARLIER, cursor, "COUNT", 64)).query(&mut self.connection)?;
            let page = page.into_iter().filter(|(key, _)| !key.is_empty());
            take(
                page.map(|(key, value)| (key, value.strip_prefix(b"1").map(Into::into))).collect(),
            )?;
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
        let holder: Option<String> = cmd("HGET").arg((EARLIER, "")).query(&mut self.connection)?;
        if holder.as_ref() != Some(&self.backup_id) {
            let message =
                "an erasure, an archive run or another backup came in between; back up again";
            return Err(Error::Conflict(message.into()));
        }
        Ok(cmd("UNLINK").arg(EARLIER).exec(&mut self.connection)?)
    }

    fn write(&mut self, changes: &Changes) -> Result<bool> {
        let element = |entry: &Entry| {
            [&entry.hash.0, entry.record.as_bytes(), b"\n", entry.personal.as_bytes()].concat()
        };
        let mut commit = COMMIT.key(&[VERSION, TURN, STATE, KEYS, AUDIT, FORMAT, REMOVED, EARLIER]);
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
        if let Some(seq) = changes.removed_through {
            commit.arg(("remove", seq, ""));
        }
        for entry in &changes.appended {
            commit.arg(("append", "", element(entry)));
        }
        if changes.upgrades {
            commit.arg(("upgrade", "", format::FORMAT));
        }
        self.connection.set_read_timeout(Some(patience(self.timeout, changes.bytes())))?;
        let is_written = commit.invoke(&mut self.connection)?;
        self.connection.set_read_timeout(Some(self.timeout))?;
        Ok(is_written)
    }

    fn fetch(&mut self, keys: &[Vec<u8>]) -> Result<Fetched> {
        Fetched::new(keys, cmd("HMGET").arg(STATE).arg(keys).query(&mut self.connection)?, 0)
    }

    fn scan(&mut self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        let [after, before] = [after, before].map(|bound| [b"(", bound].concat());
        let mut scan = SCAN.key(&[KEYS, STATE]);
        Ok(scan.arg((after, before, limit, READ_BYTES)).invoke(&mut self.connection)?)
    }

    fn last_seq(&mut self) -> Result<u64> {
        let (kept, removed): (u64, Option<u64>) =
            LENGTH.key(&[AUDIT, REMOVED]).invoke(&mut self.connection)?;
        Ok(kept + removed.unwrap_or(0))
    }

    fn entries(&mut self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        let first = after.min(1 << 62);
        let mut read = ENTRIES.key(&[AUDIT, REMOVED]);
        let (removed, elements): (u64, Vec<Vec<u8>>) =
            read.arg((first.min(1 << 52), limit, READ_BYTES)).invoke(&mut self.connection)?;
        let entry = |(element, seq): (&Vec<u8>, u64)| {
            let (hash, text) = element.split_at(element.len().min(32));
            let text = String::from_utf8_lossy(text);
            let (record, personal) = text.split_once('\n').unwrap_or((&text, ""));
            Entry { seq, record: record.into(), personal: personal.into(), hash: stored_hash(hash) }
        };
        Ok(elements.iter().zip(first.max(removed) + 1..).map(entry).collect())
    }

    /// Both files hold old values until they are written anew, which holds up nobody. Redis does not
    /// say whether there is a snapshot, so there always is one afterwards.
    fn scrub(&mut self, _: Rewrite) -> Result<()> {
        let files = [
            ("append-only file", "BGREWRITEAOF", "aof_last_bgrewrite_status:ok"),
            ("snapshot", "BGSAVE", "rdb_last_bgsave_status:ok"),
        ];
        for (file, command, success) in files {
            self.write_anew(command, success).map_err(|cause| {
                Error::Conflict(format!(
                    "the records are erased, but their old text is left in Redis's {file}; have \
                     {command} run there: {cause}"
                ))
            })?;
        }
        Ok(())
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
