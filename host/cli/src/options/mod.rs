//! Options that several commands share.

mod global;

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::{ArgGroup, Args};
pub(crate) use global::{GlobalOptions, ORIGIN_FILE, PAGES_FILE, account};
use oncegate::MAIN_LAYER;
use oncegate::settings::{Limits, Upstream};
use oncegate::{PolicySource, Settings, Time};

/// A policy on disk.
#[derive(Args)]
pub(crate) struct Files {
    /// The configuration, or a pack
    pub(crate) file: PathBuf,
    /// A component to use instead of the built-in module
    #[arg(long, value_name = "FILE")]
    pub(crate) module: Option<PathBuf>,
}

impl Files {
    pub(crate) fn read(&self, limits: &Limits) -> oncegate::Result<PolicySource> {
        PolicySource::read(&self.file, self.module.as_deref(), limits)
    }
}

/// Whether `name` stands for a stored policy, and not for a file.
pub(crate) fn is_version(name: &str) -> bool {
    let is_like_one = name == "active" || name.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_like_one && !std::path::Path::new(name).exists()
}

/// The layers beside a policy that is checked with no gate.
#[derive(Args)]
pub(crate) struct OtherLayers {
    /// Another layer, whose tools and rules the policy meets: its configuration, or its pack
    #[arg(long = "with", value_name = "NAME=FILE", value_parser = name_and_value)]
    others: Vec<(String, String)>,
}

impl OtherLayers {
    /// `own` and the others. It is the main layer, unless one of those is.
    pub(crate) fn beside(
        &self,
        own: &PolicySource,
        limits: &Limits,
    ) -> oncegate::Result<Vec<PolicySource>> {
        let has_main = self.others.iter().any(|(name, _)| name == MAIN_LAYER);
        let mut layers = vec![own.clone().in_layer(if has_main { "own" } else { MAIN_LAYER })];
        for (name, file) in &self.others {
            layers.push(PolicySource::read(file.as_ref(), None, limits)?.in_layer(name));
        }
        Ok(layers)
    }
}

/// An MCP server.
#[derive(Args)]
#[command(group(ArgGroup::new("mcp_server").required(true)))]
pub(crate) struct McpServer {
    /// The MCP server that the settings describe under [upstreams.NAME]
    #[arg(long, value_name = "NAME", group = "mcp_server")]
    pub(crate) upstream: Option<String>,
    /// An MCP server's Streamable HTTP endpoint
    #[arg(long, group = "mcp_server")]
    url: Option<String>,
    /// Send this header to the endpoint with a variable's value, if that is set
    #[arg(long, value_name = "HEADER=VARIABLE", value_parser = name_and_value)]
    header_env: Vec<(String, String)>,
    /// Take the endpoint's bearer token from this variable
    #[arg(long, value_name = "VARIABLE")]
    token_env: Option<String>,
    /// An MCP server's command and its arguments
    #[arg(last = true, group = "mcp_server")]
    command: Vec<String>,
}

impl McpServer {
    pub(crate) fn settings(&self, settings: &Settings) -> Result<Upstream> {
        let mut upstream = Upstream::default();
        upstream.command = self.command.clone();
        upstream.url = self.url.clone().map(Into::into);
        if let Some(name) = &self.upstream {
            let named = settings.upstreams.get(name).cloned();
            upstream = named.with_context(|| format!("the settings have no [upstreams.{name}]"))?;
        }
        for (header, name) in &self.header_env {
            upstream
                .headers
                .extend(std::env::var(name).map(|value| (header.clone(), value.into())));
        }
        if let Some(name) = &self.token_env {
            let token = std::env::var(name).ok();
            upstream.token = Some(token.with_context(|| format!("{name} is not set"))?.into());
        }
        Ok(upstream)
    }
}

/// A time with an offset, the start of a day in UTC, or so long ago.
pub(crate) fn time(text: &str) -> Result<Time, &'static str> {
    let ago = || {
        let span = text.parse::<jiff::Span>().ok().filter(|span| !span.is_negative())?;
        Some(jiff::Timestamp::now().in_tz("UTC").ok()?.checked_sub(span).ok()?.timestamp().into())
    };
    let given = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()).ok();
    given.or_else(ago).ok_or("expected a time such as 2026-01-05T10:00:00Z, a day such as 2026-01-05, or an age such as 90d")
}

pub(crate) fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// What a user may do, and facts about them.
#[derive(Args, Clone)]
pub(crate) struct UserContext {
    /// One of the user's permissions; either half may be *
    #[arg(long = "permission", value_name = "ACTION:RESOURCE")]
    pub(crate) permissions: Vec<String>,
    /// A fact for the policy, such as tier=gold
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = name_and_value)]
    attributes: Vec<(String, String)>,
}

impl UserContext {
    pub(crate) fn attributes(&self) -> Result<std::collections::BTreeMap<String, String>> {
        let mut attributes = std::collections::BTreeMap::new();
        for (name, value) in &self.attributes {
            anyhow::ensure!(
                attributes.insert(name.clone(), value.clone()).is_none(),
                "the attribute `{name}` is given twice"
            );
        }
        Ok(attributes)
    }
}

/// An argument that is text, @FILE, or - for standard input.
pub(crate) fn text_or_file(
    argument: &str,
    bytes_max: usize,
    limit: &str,
) -> oncegate::Result<String> {
    match argument.strip_prefix('@').or((argument == "-").then_some(argument)) {
        Some(path) => oncegate::read_text(std::path::Path::new(path), bytes_max, limit),
        None => Ok(argument.into()),
    }
}

pub(crate) fn seconds(text: &str) -> Result<u32, &'static str> {
    let span = text.parse::<jiff::Span>().ok();
    let duration =
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    duration
        .and_then(|duration| duration.as_secs().try_into().ok())
        .ok_or("expected a length of time, such as 90s, 10m or 2h")
}

/// A bare number is in seconds.
pub(crate) fn lifetime(text: &str) -> Result<NonZeroU32, &'static str> {
    NonZeroU32::new(text.parse().or_else(|_| seconds(text))?).ok_or("it must be above zero")
}
