//! `api add`: an HTTP API behind the gate, by the same steps as an MCP server.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use glob::Pattern;
use serde_json::json;
use toml::Table;

use super::set_up::{Choices, SetUp};
use crate::author::draft::openapi::{self, Wanted};
use crate::options::GlobalOptions;
use crate::output::{Output, Status};

#[derive(Subcommand)]
pub(crate) enum ApiCommand {
    /// Give an API a name and a drafted policy, making a gate if there is none
    Add(Add),
}

#[derive(Args)]
pub(crate) struct Add {
    /// The API's name, for approvers and in its address
    name: String,
    /// What comes before the document's paths, such as https://api.example.com
    #[arg(long)]
    url: url::Url,
    /// Its OpenAPI or Swagger document, in JSON or YAML
    #[arg(long, value_name = "FILE")]
    openapi: PathBuf,
    /// Only the operations with such an id or path
    #[arg(long, value_name = "GLOB")]
    only: Vec<Pattern>,
    /// Do not ask before the policy is changed
    #[arg(long)]
    yes: bool,
}

pub(crate) fn run(
    options: &GlobalOptions,
    ApiCommand::Add(add): &ApiCommand,
    out: Output,
) -> Result<Status> {
    let name = &add.name;
    let url = &add.url;
    let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    ensure!(
        is_plain && matches!(url.scheme(), "http" | "https"),
        "--url must start with https:// or http://, and hold no credential or query"
    );
    let choices = Choices { trust_annotations: false, yes: add.yes };
    let mut set_up = SetUp::begin(options, &choices)?;
    let declared = set_up.routes_of(name)?;
    let wanted = Wanted { api: Some(name), only: &add.only, declared: &declared };
    let drafted = openapi::draft(&add.openapi, &wanted)?;
    let mut settings =
        Table::from_iter([("url".into(), url.as_str().trim_end_matches('/').into())]);
    settings.extend(
        drafted.idempotency_header.map(|header| ("idempotency_header".into(), header.into())),
    );
    set_up.add_api(name, settings, &drafted.tools)?;
    let (version, policy) = set_up.finish()?;

    let path = format!("/api/{name}/");
    let variable = format!("ONCEGATE_APIS_{}_TOKEN", name.to_uppercase().replace('-', "_"));
    out.show(&json!({"api": name, "path": path, "policy_version": version, "policy": policy}), || {
        vec![
            format!("`{name}` is behind the gate"),
            format!("put its credential in {variable}, and start `oncegate serve`"),
            format!("give the SDK that server's {path} as its base URL, and a key from `oncegate key add NAME --role agent`"),
        ]
    })
}
