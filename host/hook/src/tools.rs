//! From a client's own tools to the few that a policy knows, so that one rule serves every client.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use oncegate::Decision;
use serde_json::{Map, Value, json};
use similar::TextDiff;

use crate::event::check_is_strict;
use crate::paths::{Disk, Paths};
use crate::reach::{self, Reach, Search};

/// A tool that the policy does not know by name goes by this one, if the policy has it.
const OTHER: &str = "other_tool";
/// Only `oncegate run` makes calls of these.
const OF_RUN: [&str; 5] =
    ["connect", "outside", "confined_shell", "confined_tool", "provider_search"];
/// The field that names the closed files which a call would show.
pub(crate) const CLOSED_FILES: &str = "closed_files";
/// Within what a call's context may hold.
const DIFF_BYTES_MAX: usize = 3000;
const DIFF_TIME: Duration = Duration::from_millis(500);
const MASK: &str = "[secret]";
/// The policy's tool, the clients' names for it, and each field that they name otherwise.
const TOOLS: [(&str, &str, &str); 11] = [
    ("shell", "Bash Monitor bash", ""),
    ("shell", "run_shell_command", "dir_path=starts_in"),
    ("powershell", "PowerShell powershell", ""),
    ("read", "Read read_file view view_image", "file_path=path absolute_path=path"),
    ("write", "Write write_file create", "file_path=path file_text=content"),
    (
        "edit",
        "Edit NotebookEdit edit replace",
        "file_path=path notebook_path=path old_str=old_string new_str=new_string \
         new_source=new_string allow_multiple=replace_all",
    ),
    (
        "search",
        "Grep grep grep_search rg search_file_content",
        "path=paths dir_path=paths include_pattern=glob include=glob",
    ),
    ("search", "Glob LS glob list_directory", "path=paths dir_path=paths pattern=glob"),
    ("patch", "apply_patch", "command=patch input=patch"),
    ("fetch", "WebFetch web_fetch", "url=urls"),
    ("web_search", "WebSearch google_web_search web_search", ""),
];
/// These act only inside the client. A subagent's own calls come to the hook too, and so do the
/// commands in a skill.
const BOOKKEEPING: &str = "Agent AskUserQuestion BashOutput CronList EnterPlanMode EnterWorktree \
    ExitPlanMode ExitWorktree KillShell ListAgents ReadNotifications ReportFindings ScheduleWakeup Skill \
    Task TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate TodoWrite ToolSearch \
    activate_skill ask_user close_agent enter_plan_mode exit_plan_mode fetch_copilot_cli_documentation \
    followup_task interrupt_agent invoke_agent list_agent_models list_agents list_background_processes \
    list_bash read_agent read_background_output read_bash report_intent request_user_input resume_agent \
    send_input send_message skill spawn_agent stop_bash tool_search update_plan update_todo update_topic \
    wait_agent write_agent write_todos";
/// Codex puts these before the names of its tools for subagents.
const NAMESPACES: [&str; 2] = ["collaboration", "multi_agent_v1"];

type Members = Map<String, Value>;

#[derive(Clone)]
pub(crate) struct ToolCall {
    pub(crate) tool: String,
    pub(crate) arguments: String,
    /// The client will run these very arguments, so the policy may neither change nor drop one.
    pub(crate) is_as_sent: bool,
    /// What it would show without naming it.
    pub(crate) reaches: Vec<Reach>,
}

impl ToolCall {
    /// `None` for a tool of no known kind.
    pub(crate) fn built_in(name: &str, input: &str, disk: &Disk<'_>) -> Result<Option<Self>> {
        let is_named = |names: &str| names.split(' ').any(|known| known == name);
        if is_bookkeeping(name, input) {
            return Ok(Some(Self::made("bookkeeping", json!({"name": name}))));
        }
        let Some(&(mut tool, _, renames)) = TOOLS.iter().find(|(_, names, _)| is_named(names))
        else {
            return Ok(None);
        };
        check_is_strict(input)?;
        let mut members = match serde_json::from_str(input)? {
            Value::Object(members) => renamed(members, renames)?,
            patch @ Value::String(_) if ["edit", "patch"].contains(&tool) => {
                tool = "patch";
                Members::from_iter([("patch".into(), patch)])
            }
            _ => bail!("its input is not an object"),
        };
        let mut paths = Paths::on(disk)?;
        match tool {
            "write" | "edit" | "patch" => paths.find_aliases(disk, dirs::home_dir()),
            "shell" => paths.find_aliases(disk, None),
            _ => {}
        }
        let mut reaches = Vec::new();
        let mut own = match tool {
            "shell" => shell(&mut members, &mut paths, &mut reaches)?,
            "powershell" => vec![("cwd", json!(paths.cwd))],
            "read" | "write" | "edit" => file(tool, &mut members, &mut paths)?,
            "search" => search(&mut members, &mut paths, &mut reaches)?,
            "patch" => patch(&members, &mut paths)?,
            "fetch" => fetch(name, &mut members)?,
            _ => Vec::new(),
        };
        if ["shell", "read", "search"].contains(&tool) {
            reaches.extend(paths.with_credential.into_iter().map(Reach::Named));
        }
        if let Some(name) = ["links", CLOSED_FILES].iter().find(|name| members.contains_key(**name))
        {
            bail!("its input has a field `{name}`, which is the hook's own");
        }
        own.extend((!paths.links.is_empty()).then(|| ("links", json!(paths.links))));
        // As text, any field that a client adds can be declared in one line.
        for value in members.values_mut().filter(|value| value.is_array() || value.is_object()) {
            *value = value.to_string().into();
        }
        for (name, value) in own {
            ensure!(
                members.insert(name.into(), value).is_none(),
                "its input has a field `{name}`, which is the hook's own"
            );
        }
        Ok(Some(Self { reaches, ..Self::made(tool, members.into()) }))
    }

    /// An MCP server's tool, or one of the client's that has no kind.
    pub(crate) fn other(
        name: &str,
        input: &str,
        is_declared: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        // Otherwise a tool named `read` would take that rule, with no link followed.
        let is_reserved = ["bookkeeping", OTHER].contains(&name)
            || OF_RUN.contains(&name)
            || TOOLS.iter().any(|(tool, ..)| *tool == name);
        if is_declared(OTHER) && (is_reserved || !is_declared(name)) {
            return Ok(Self::made(OTHER, json!({"name": name, "input": input})));
        }
        ensure!(!is_reserved, "the policy does not know the client's tool `{name}`");
        Ok(Self {
            tool: name.into(),
            arguments: input.into(),
            is_as_sent: true,
            reaches: Vec::new(),
        })
    }

    fn made(tool: &str, arguments: Value) -> Self {
        Self {
            tool: tool.into(),
            arguments: arguments.to_string(),
            is_as_sent: false,
            reaches: Vec::new(),
        }
    }

    /// A client runs its own arguments, so they must be what the gate has made of them.
    pub(crate) fn differs_from(&self, decision: &Decision, has_masks: bool) -> Option<String> {
        let text = decision
            .arguments
            .as_ref()
            .filter(|_| decision.verdict != oncegate::Verdict::Deny)?
            .as_str();
        let (Ok(mut sent), Ok(canonical)) = (
            serde_json::from_str::<Members>(&self.arguments),
            serde_json::from_str::<Members>(text),
        ) else {
            return Some("the call's arguments are not a plain object".into());
        };
        // What the policy ignores of a built-in tool is no part of what that does.
        sent.retain(|name, value| {
            canonical.contains_key(name) || self.is_as_sent && !value.is_null()
        });
        if is_same(&sent.into(), &canonical.into(), has_masks) {
            return None;
        }
        // Only an allow has its secrets in the clear.
        let spelling =
            if has_masks || !self.is_as_sent { format!(": {text:.4000}") } else { String::new() };
        Some(format!(
            "the policy spells these arguments differently. Make the call again with its spelling{spelling}"
        ))
    }

    /// The same call, with words on the closed files that it would show.
    pub(crate) fn with_closed_files(self, closed: &str) -> Result<Self> {
        let mut members: Members = serde_json::from_str(&self.arguments)?;
        members.insert(CLOSED_FILES.into(), closed.into());
        Ok(Self { arguments: Value::from(members).to_string(), ..self })
    }

    /// For a write over a file that exists, the start of what it would change, for the approver.
    pub(crate) fn overwritten(&self) -> Option<String> {
        let members =
            serde_json::from_str(&self.arguments).ok().filter(|_| self.tool == "write")?;
        let path = Some(Path::new(text(&members, "path").ok()?)).filter(|path| path.is_file())?;
        let old = oncegate::read_text(path, 1 << 20, "a file").ok()?;
        let mut differ = TextDiff::configure();
        let diff =
            differ.timeout(DIFF_TIME).diff_lines(old.as_str(), text(&members, "content").ok()?);
        let mut diff = diff.unified_diff().context_radius(2).to_string();
        diff.truncate(diff.floor_char_boundary(DIFF_BYTES_MAX));
        Some(diff).filter(|diff| !diff.is_empty())
    }
}

/// The fields that the hook works out.
type Own = Vec<(&'static str, Value)>;

fn is_bookkeeping(name: &str, input: &str) -> bool {
    let name = NAMESPACES.iter().find_map(|namespace| name.strip_prefix(namespace)).unwrap_or(name);
    let throws_work_away = name == "ExitWorktree"
        && serde_json::from_str::<Members>(input)
            .is_ok_and(|input| input.get("discard_changes") == Some(&json!(true)));
    BOOKKEEPING.split(' ').any(|known| known == name) && !throws_work_away
}

fn renamed(members: Members, renames: &str) -> Result<Members> {
    let mut all = Members::new();
    for (name, value) in members {
        let mut pairs = renames.split(' ').filter_map(|pair| pair.split_once('='));
        let name = pairs.find(|(old, _)| *old == name).map_or(name.as_str(), |(_, new)| new);
        ensure!(all.insert(name.into(), value).is_none(), "its input gives `{name}` twice");
    }
    Ok(all)
}

fn text<'m>(members: &'m Members, name: &str) -> Result<&'m str> {
    members
        .get(name)
        .and_then(Value::as_str)
        .with_context(|| format!("its input has no text `{name}`"))
}

/// Takes out a field that is one text, several, or absent.
fn take_texts(members: &mut Members, name: &str) -> Result<Vec<String>> {
    match members.remove(name) {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(Value::String(text)) => Ok(Vec::from_iter((!text.is_empty()).then_some(text))),
        Some(list) => serde_json::from_value(list).with_context(|| format!("`{name}` is not text")),
    }
}

fn shell(members: &mut Members, paths: &mut Paths, reaches: &mut Vec<Reach>) -> Result<Own> {
    for folder in take_texts(members, "starts_in")? {
        let folder = paths.name(&folder)?;
        paths.start_in(&folder)?;
    }
    let line = text(members, "command")?;
    paths.follow_words(line)?;
    *reaches = reach::of_line(line, Path::new(&paths.cwd));
    Ok(vec![("cwd", json!(paths.cwd))])
}

fn file(tool: &str, members: &mut Members, paths: &mut Paths) -> Result<Own> {
    let given = text(members, "path")?;
    let path = paths.name(given)?;
    // Gemini CLI would look for a file of that name in other folders.
    let is_certain = tool != "edit" || Path::new(given).is_absolute() || Path::new(&path).exists();
    ensure!(is_certain, "there is no {path}; give the absolute path");
    members.remove("path");
    Ok(vec![("path", json!(path))])
}

fn search(members: &mut Members, paths: &mut Paths, reaches: &mut Vec<Reach>) -> Result<Own> {
    let mut places = take_texts(members, "paths")?;
    places.extend(places.is_empty().then(|| ".".into()));
    let places = places.iter().map(|place| paths.name(place)).collect::<Result<Vec<_>>>()?;
    // Without a pattern it lists names, and shows no text.
    if members.contains_key("pattern") {
        let optional = |name| text(members, name).unwrap_or_default();
        let obeys_ignore_files = members.get("no_ignore") != Some(&json!(true));
        let search =
            Search::of_tool(&places, optional("glob"), optional("type"), obeys_ignore_files);
        reaches.push(Reach::Search(search));
    }
    Ok(vec![("paths", json!(places))])
}

fn patch(members: &Members, paths: &mut Paths) -> Result<Own> {
    let (mut files, mut deletes) = (Vec::new(), false);
    // A line that only looks like a heading adds a file, which can only be stricter.
    let headings =
        text(members, "patch")?.lines().filter_map(|line| line.trim().strip_prefix("*** "));
    for (kind, file) in headings.filter_map(|heading| heading.split_once(':')) {
        let is_known = ["Add File", "Update File", "Delete File", "Move to"].contains(&kind);
        ensure!(is_known, "its patch has a heading `{kind:.64}`, which this version does not know");
        deletes |= kind == "Delete File";
        files.push(paths.name(file.strip_prefix(' ').unwrap_or(file))?);
    }
    ensure!(!files.is_empty(), "its patch names no file");
    Ok(vec![("paths", json!(files)), ("deletes", json!(deletes))])
}

fn fetch(name: &str, members: &mut Members) -> Result<Own> {
    let mut urls = take_texts(members, "urls")?;
    // Gemini CLI fetches each URL in the prompt.
    if name == "web_fetch" && members.contains_key("prompt") {
        let words = text(members, "prompt")?.split(|c: char| c.is_whitespace() || c == '\u{feff}');
        urls.extend(words.filter(|word| word.contains("://")).map(Into::into));
    }
    ensure!(!urls.is_empty(), "it names no URL");
    let spell = |text: &String| {
        let url = url::Url::parse(text)
            .ok()
            .filter(|_| !text.contains(|c: char| c == '\\' || c.is_whitespace()));
        url.map(String::from).with_context(|| format!("`{text:.200}` is not a plain URL"))
    };
    Ok(vec![("urls", json!(urls.iter().map(spell).collect::<Result<Vec<_>>>()?))])
}

/// A client may write `18.00` as `18`, whatever its model sent.
fn is_same(sent: &Value, canonical: &Value, has_masks: bool) -> bool {
    match (sent, canonical) {
        (_, Value::String(mask)) if has_masks && mask == MASK => true,
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b, has_masks))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| is_same(a, b, has_masks)))
        }
        _ => sent == canonical,
    }
}
