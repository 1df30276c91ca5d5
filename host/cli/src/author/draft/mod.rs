//! `policy draft`: from tool definitions to a policy that loads as it is and errs towards asking.

mod argument_hints;
mod definitions;
mod hints;
mod limits;
pub(crate) mod marks;
pub(crate) mod openapi;
mod quote;
mod render;
mod schema;
mod shape;
pub(crate) mod sharing;
mod vouching;
mod words;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use oncegate::{Checker, PolicySource, Settings, read_text};
use oncegate_api::{self as api, wire::Nothing};
use oncegate_mcp::oauth::Account;
use serde_json::json;

use self::definitions::{Definition, Entry};
pub(crate) use self::render::HEADER;
use crate::options::{GlobalOptions, McpServer, account};
use crate::output::{Output, Status, note};

const FILE_DEPTH_MAX: usize = 200;
const OTHER_SOURCES: [&str; 4] = ["tools", "upstream", "url", "command"];

#[derive(Args)]
pub(crate) struct Draft {
    /// Tool definitions as MCP, OpenAI, Anthropic or Gemini write them; - for standard input
    #[arg(long, value_name = "FILE", group = "mcp_server")]
    tools: Option<PathBuf>,
    /// An HTTP API's OpenAPI or Swagger document, in JSON or YAML
    #[arg(long, value_name = "FILE", group = "mcp_server", conflicts_with_all = ["missing", "trust_annotations"])]
    openapi: Option<PathBuf>,
    /// Only the operations with such an id or path
    #[arg(long, value_name = "GLOB", conflicts_with_all = OTHER_SOURCES)]
    only: Vec<glob::Pattern>,
    /// The API's name in the settings; by default the document's title
    #[arg(long, value_name = "NAME", conflicts_with_all = OTHER_SOURCES)]
    api: Option<String>,
    /// Let each tool that its server marks with readOnlyHint pass without a person
    #[arg(long)]
    trust_annotations: bool,
    /// Only the tools that the gate's active policy lacks, to be added to its end
    #[arg(long)]
    missing: bool,
    #[command(flatten)]
    server: McpServer,
}

pub(super) fn run(options: &GlobalOptions, draft: &Draft, out: Output) -> Result<Status> {
    let settings = &options.author_settings()?;
    if let Some(file) = &draft.openapi {
        let wanted =
            openapi::Wanted { api: draft.api.as_deref(), only: &draft.only, declared: &[] };
        return show(&format!("{HEADER}{}", openapi::draft(file, &wanted)?.tools), settings, out);
    }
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
    show(&marks::join(&format!("{HEADER}{tools}"), |_| true)?, settings, out)
}

fn show(policy: &str, settings: &Settings, out: Output) -> Result<Status> {
    let loaded = Checker::new(settings)?.load(&PolicySource::new(policy).named("the draft"))?;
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
    for entry in definitions::read(&document)? {
        match entry {
            Entry::Tool(tool) => {
                ensure!(names.insert(tool.name.clone()), "two tools are named `{}`", tool.name);
                if is_wanted(&tool.name) {
                    render::tool(&tool, trusts_annotations, &mut policy);
                }
            }
            Entry::Hosted(kind) => render::hosted_tool(kind, &mut policy),
        }
    }
    ensure!(!names.is_empty(), "the list has no tool that a policy could name");
    Ok(policy)
}
