//! The commands and sites that a coding agent asks about most, and the lines that would let them pass.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use oncegate::audit::Source;
use oncegate::{Event, IntentId, Record, Time, Verdict};
use oncegate_api::wire::{Arguments, CallRequest};
use oncegate_api::{Check, Connection};
use oncegate_guest::field::shell;
use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::presets::{quoted, shell_word};
use crate::output::table;

const SHOWN_MAX: usize = 10;
/// Each costs a decision.
const CHECKED_MAX: usize = 200;

#[derive(Default, Serialize)]
pub(super) struct Frequent {
    commands: Vec<Asked>,
    sites: Vec<Asked>,
}

#[derive(Serialize)]
struct Asked {
    name: String,
    asked: u64,
    rejected: u64,
    /// For `ask_unless`. There is none for what a person has rejected, or what no entry can spell.
    entry: Option<String>,
    #[serde(skip)]
    alone: CallRequest,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Command(Vec<String>),
    Site(String),
}

impl Frequent {
    /// With a `gate`, what passes by itself under its policy is left out, such as the `head` in a pipe.
    pub(super) fn read(
        log: &dyn Source,
        since: Option<Time>,
        gate: Option<&Connection>,
    ) -> Result<Self> {
        let mut counts = Vec::from_iter(count(log, since)?);
        counts.sort_by_key(|(_, asked)| std::cmp::Reverse(asked.asked));
        let mut frequent = Self::default();
        for (subject, asked) in counts.into_iter().take(CHECKED_MAX) {
            let list = match subject {
                Subject::Command(_) => &mut frequent.commands,
                Subject::Site(_) => &mut frequent.sites,
            };
            let passes = |gate: &Connection| {
                gate.send::<Check>("", asked.alone.clone()).is_ok_and(|answer| answer.is_allow())
            };
            if list.len() < SHOWN_MAX && !gate.is_some_and(passes) {
                list.push(asked);
            }
        }
        Ok(frequent)
    }

    pub(super) fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut to_paste = Vec::new();
        let lists = [
            ("COMMAND", "[tools.shell.fields.command]", &self.commands),
            ("SITE", "[types.site]", &self.sites),
        ];
        for (title, heading, list) in lists.into_iter().filter(|(.., list)| !list.is_empty()) {
            let row = |one: &Asked| {
                [one.asked.to_string(), one.rejected.to_string(), format!("{:.100}", one.name)]
            };
            lines.push(String::new());
            lines.extend(table(
                [["ASKED", "NO", title].map(Into::into)].into_iter().chain(list.iter().map(row)),
            ));
            let entries = Vec::from_iter(
                list.iter().flat_map(|one| &one.entry).map(|entry| format!("  {},", quoted(entry))),
            );
            if !entries.is_empty() {
                to_paste.extend([String::new(), heading.into(), "ask_unless = [".into()]);
                to_paste.extend(entries.into_iter().chain(["]".into()]));
            }
        }
        if !to_paste.is_empty() {
            lines.push(String::new());
            lines.push(
                "# Paste those that should always pass into the gate's policy.toml, and push it:"
                    .into(),
            );
        }
        lines.into_iter().chain(to_paste).collect()
    }
}

fn count(log: &dyn Source, since: Option<Time>) -> Result<BTreeMap<Subject, Asked>> {
    let mut counts = BTreeMap::<Subject, Asked>::new();
    let mut requests = HashMap::<IntentId, BTreeSet<Subject>>::new();
    let mut after = 0;
    loop {
        let page = log.entries(after)?;
        let Some(last) = page.last().filter(|last| last.seq > after) else { return Ok(counts) };
        after = last.seq;
        for entry in &page {
            let record = entry.parse()?;
            let Some(id) =
                record.intent_id.filter(|_| since.is_none_or(|since| record.ts >= since))
            else {
                continue;
            };
            if record.event == Event::Reject {
                for subject in requests.remove(&id).unwrap_or_default() {
                    counts.entry(subject).and_modify(|asked| {
                        asked.rejected += 1;
                        asked.entry = None;
                    });
                }
            } else if record.decision == Some(Verdict::Pending) && id.time() == record.ts {
                let subjects = subjects(&record).unwrap_or_default();
                for subject in &subjects {
                    counts
                        .entry(subject.clone())
                        .or_insert_with(|| Asked::new(subject, &record))
                        .asked += 1;
                }
                requests.insert(id, subjects);
            }
        }
    }
}

fn arguments(record: &Record) -> Option<Value> {
    serde_json::from_str(record.personal.arguments.as_ref()?.as_str()).ok()
}

fn subjects(record: &Record) -> Option<BTreeSet<Subject>> {
    let arguments = arguments(record)?;
    match record.tool.as_deref()? {
        "shell" => {
            let commands = shell::commands(arguments.get("command")?.as_str()?)?;
            Some(commands.into_iter().map(|command| Subject::Command(command.words)).collect())
        }
        "fetch" => {
            let urls = arguments.get("urls")?.as_array()?.iter().filter_map(Value::as_str);
            let origins =
                urls.flat_map(url::Url::parse).map(|url| url.origin().ascii_serialization());
            Some(origins.map(Subject::Site).collect())
        }
        _ => None,
    }
}

impl Asked {
    fn new(subject: &Subject, record: &Record) -> Self {
        let personal = &record.personal;
        let mut alone = CallRequest {
            tool: record.tool.clone().unwrap_or_default(),
            user: personal.acting_on_behalf_of.clone(),
            agent: personal.actor.clone(),
            permissions: Some(personal.permissions.clone()),
            attributes: Some(personal.attributes.clone()),
            target: personal.target.clone(),
            ..CallRequest::default()
        };
        let (name, entry) = match subject {
            Subject::Command(words) => {
                let line = Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ");
                let cwd = arguments(record).and_then(|arguments| arguments.get("cwd").cloned());
                alone.arguments = Arguments(json!({"command": line, "cwd": cwd}).to_string());
                // An agent chose these words, and one such as `ANY` would be a placeholder in an entry.
                let is_placeholder = |word: &String| {
                    word.ends_with("...") && !word.ends_with("/...")
                        || word != "HEAD"
                            && word.chars().all(|c| c.is_ascii_uppercase() || c == '_')
                };
                let is_literal = line == words.join(" ") && !words.iter().any(is_placeholder);
                (line.clone(), is_literal.then_some(line))
            }
            Subject::Site(origin) => {
                alone.arguments = Arguments(json!({"urls": [format!("{origin}/")]}).to_string());
                let is_literal =
                    origin.chars().all(|c| c.is_ascii_alphanumeric() || "-./:".contains(c));
                (origin.clone(), is_literal.then(|| format!("{origin}/**")))
            }
        };
        Self { name, asked: 0, rejected: 0, entry, alone }
    }
}
