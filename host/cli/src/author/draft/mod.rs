//! `policy draft`: from tool definitions to a policy that loads as it is and errs towards asking.

mod hints;
mod limits;
mod quote;
mod render;
mod schema;
mod shape;
pub(crate) mod sharing;
mod vouching;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use oncegate::{Checker, PolicySource, read_text};
use oncegate_api::{self as api, wire::Nothing};
use oncegate_json::Value;
use oncegate_mcp::oauth::Account;
use serde_json::json;

pub(crate) use self::render::HEADER;
use crate::options::{GlobalOptions, McpServer, account};
use crate::output::{Output, Status, note};

const FILE_DEPTH_MAX: usize = 200;
/// Where MCP, OpenAI and Anthropic keep a tool's schema.
const SCHEMA_KEYS: [&str; 3] = ["inputSchema", "parameters", "input_schema"];

#[derive(Args)]
pub(crate) struct Draft {
    /// Tool definitions as MCP, OpenAI or Anthropic write them; - for standard input
    #[arg(long, value_name = "FILE", group = "mcp_server")]
    tools: Option<PathBuf>,
    /// Let each tool that its server marks with readOnlyHint pass without a person
    #[arg(long)]
    trust_annotations: bool,
    /// Only the tools that the gate's active policy lacks, to be added to its end
    #[arg(long)]
    missing: bool,
    #[command(flatten)]
    server: McpServer,
}

/// One tool, as its server describes it. Nothing in it is trusted.
struct Definition<'d> {
    name: &'d str,
    description: &'d str,
    schema: Option<&'d Value<'d>>,
    whole: &'d Value<'d>,
}

pub(super) fn run(options: &GlobalOptions, draft: &Draft, out: Output) -> Result<Status> {
    let settings = &options.author_settings()?;
    let name = draft.server.upstream.as_deref();
    let active = match draft.missing {
        true => Some(options.connect()?.send::<api::GetPolicy>("active", Nothing {})?),
        false => None,
    };
    let is_wanted =
        |tool: &str| active.as_ref().is_none_or(|policy| !sharing::declares(policy, name, tool));
    let draft_from = |text: &str| draft_from(text, draft.trust_annotations, is_wanted);
    let tools = match &draft.tools {
        Some(file) => {
            draft_from(&read_text(file, settings.limits.config_bytes, "`limits.config_bytes`")?)
                .with_context(|| file.display().to_string())?
        }
        None => {
            let upstream = draft.server.settings(settings)?;
            let gate = name.filter(|_| upstream.url.is_some()).and_then(|_| options.open().ok());
            draft_from(&list_tools(Account::new(
                name.unwrap_or_default(),
                upstream,
                gate.as_ref(),
                &account(),
            ))?)?
        }
    };
    if let Some(active) = &active {
        if tools.is_empty() {
            note("the active policy lacks none of these tools");
        }
        let tools = match name {
            Some(name) => {
                sharing::tie_to_server(&tools, name, |tool| active.tools.contains_key(tool))?
            }
            None => tools,
        };
        return out.show(&json!({"policy": tools}), || tools.lines().map(Into::into).collect());
    }
    let policy = format!("{HEADER}{tools}");
    let loaded = Checker::new(settings)?.load(&PolicySource::new(&policy).named("the draft"))?;
    let result = json!({"policy": policy, "policy_version": loaded.version});
    out.show(&result, || policy.lines().map(Into::into).collect())
}

/// The server's answer to `tools/list`. It leaves no process behind.
pub(crate) fn list_tools(server: Account) -> Result<String> {
    super::block_on(async {
        let stop = crate::commands::serve::stop_signal()?;
        let tools = tokio::select! {
            tools = oncegate_mcp::list_tools(server) => tools.map_err(Into::into),
            () = stop => Err(anyhow::anyhow!("interrupted")),
        };
        oncegate_mcp::stop_upstreams().await;
        tools
    })
}

pub(crate) fn draft_from(
    text: &str,
    trusts_annotations: bool,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<String> {
    let document = oncegate_json::parse(text, FILE_DEPTH_MAX).context("this is not strict JSON")?;
    let (mut names, mut policy) = (BTreeSet::new(), String::new());
    for (index, entry) in entries(&document)?.iter().enumerate() {
        let place = || format!("tool {} of the list", index + 1);
        match definition(entry).with_context(place)? {
            Ok(tool) => {
                ensure!(names.insert(tool.name), "two tools are named `{}`", tool.name);
                if is_wanted(tool.name) {
                    render::tool(&tool, trusts_annotations, &mut policy);
                }
            }
            Err(kind) => render::hosted_tool(kind, &mut policy),
        }
    }
    ensure!(!names.is_empty(), "the list has no tool that a policy could name");
    Ok(policy)
}

fn entries<'d>(document: &'d Value<'d>) -> Result<&'d [Value<'d>]> {
    let holder = document.get("result").unwrap_or(document);
    let list = holder.get("tools").or(holder.get("functions")).unwrap_or(holder);
    match list.as_list() {
        Some(entries) => Ok(entries),
        None if list.get("name").or(list.get("function")).is_some() => {
            Ok(std::slice::from_ref(list))
        }
        None => bail!("expected a list of tools, or an object with such a list under `tools`"),
    }
}

/// The inner error is the type of a tool that the model's provider runs, and so has no name.
fn definition<'d>(entry: &'d Value<'d>) -> Result<Result<Definition<'d>, &'d str>> {
    let whole = entry.get("function").unwrap_or(entry);
    let members = whole.as_object().with_context(|| format!("it is {}", whole.kind()))?;
    let text = |key| whole.get(key).and_then(Value::as_str);
    let name = match (text("name"), text("type")) {
        (Some(name), _) => name,
        (None, Some(kind)) if kind != "function" => return Ok(Err(kind)),
        _ => bail!("it has no `name`"),
    };

    let mut schemas = SCHEMA_KEYS.iter().filter_map(|key| whole.get(key));
    let schema = schemas.find(|schema| **schema != Value::Null);
    ensure!(schemas.all(|other| Some(other) == schema), "`{name}` has two different schemas");
    // Otherwise a schema under a misspelt key would pass for a tool with no arguments.
    let is_stray = |(key, value): &(&str, &Value<'_>)| {
        value.get("properties").is_some() && !key.to_lowercase().starts_with("output")
    };
    if let (None, Some((key, _))) = (schema, members.iter().find(is_stray)) {
        bail!("`{name}` has its schema under `{key}`; expected one of {}", SCHEMA_KEYS.join(", "));
    }
    if let Some(schema) = schema.filter(|s| !matches!(s, Value::Object(_) | Value::Bool(_))) {
        bail!("the schema of `{name}` is {}, not an object", schema.kind());
    }
    Ok(Ok(Definition { name, description: text("description").unwrap_or_default(), schema, whole }))
}
