//! `init`: a new gate, with a policy from a file or from inside the binary.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use include_dir::{Dir, File, include_dir};
use oncegate::{Algorithm, Gate, PolicySource};

use crate::commands::presets;
use crate::commands::state::describe;
use crate::mcp::presets::Preset as Server;
use crate::options::GlobalOptions;
use crate::output::{Output, Status, note};

/// Each folder has a `policy.toml`, fixtures, and a file for each further layer.
static RECIPES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets/recipes");
const CODING_AGENT: &str = "coding-agent";
const SERVERS: [(&str, Server); 3] =
    [("filesystem", Server::Filesystem), ("git", Server::Git), ("fetch", Server::Fetch)];

#[derive(Args)]
pub(crate) struct Init {
    /// The first policy; by default the example refund desk
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A component to use instead of the built-in module
    #[arg(long, value_name = "FILE", requires = "policy")]
    module: Option<PathBuf>,
    /// A preset or a recipe that is built in, instead of a file
    #[arg(long, conflicts_with = "policy", value_parser = preset_names())]
    preset: Option<String>,
    /// The project's folder, for the presets coding-agent, filesystem and git
    #[arg(long, value_name = "DIR", requires = "preset")]
    root: Option<PathBuf>,
    /// How tokens are signed: ES256, RS256, EdDSA or HS256
    #[arg(long, default_value_t)]
    algorithm: Algorithm,
}

impl Init {
    /// Their gate is the user's own, outside any project.
    pub(crate) fn is_for_coding_agents(&self) -> bool {
        self.preset.as_deref() == Some(CODING_AGENT)
    }
}

pub(crate) fn run(options: &GlobalOptions, init: &Init, out: Output) -> Result<Status> {
    options.require_local()?;
    let settings = options.settings()?;
    let dir = &options.dir;
    let preset = init.preset.as_deref();
    let text = preset.map(|name| preset_text(name, init.root.as_deref(), dir)).transpose()?;
    let recipe = preset.and_then(|name| RECIPES.get_dir(name));
    let files = Vec::from_iter(recipe.into_iter().flat_map(Dir::files));
    let mut layers = vec![match (&init.policy, &text) {
        (Some(file), _) => PolicySource::read(file, init.module.as_deref(), &settings.limits)?,
        (None, Some(text)) => PolicySource::new(text),
        (None, None) => PolicySource::example(),
    }];
    layers.extend(files.iter().filter_map(|file| further_layer(file)));

    let builder = Gate::builder().settings(settings).algorithm(init.algorithm);
    let gate = builder.init_with_layers(dir, &layers)?;
    for file in files {
        let copy = dir.join(file.path().file_name().unwrap_or_default());
        if !copy.exists() {
            std::fs::write(&copy, file.contents()).with_context(|| copy.display().to_string())?;
        }
    }
    if let Some(text) = text {
        presets::furnish(dir, &text)?;
    }
    if init.is_for_coding_agents() {
        note("next: `oncegate hook install claude`, or codex, gemini or copilot");
    }
    note(&gate.active_policy()?.warnings.to_string());
    let status = gate.admin().status()?;
    out.show(&status, || {
        [vec![format!("made a gate in {}", dir.display())], describe(&status)].concat()
    })
}

fn preset_names() -> PossibleValuesParser {
    let recipes = RECIPES.dirs().filter_map(|recipe| recipe.path().to_str());
    [CODING_AGENT]
        .into_iter()
        .chain(SERVERS.map(|(name, _)| name))
        .chain(recipes)
        .collect::<Vec<_>>()
        .into()
}

/// The main layer's, for the gate in `gate`.
fn preset_text(name: &str, root: Option<&Path>, gate: &Path) -> Result<String> {
    if let Some(root) = root {
        ensure!(root.is_dir(), "the project's folder {} does not exist", root.display());
    }
    if name == CODING_AGENT {
        return presets::coding_agent(root, gate);
    }
    if let Some((_, server)) = SERVERS.iter().find(|(own, _)| *own == name) {
        return server.fill(name, &[], &std::path::absolute(root.unwrap_or(".".as_ref()))?, gate);
    }
    ensure!(root.is_none(), "the recipe {name} is about no folder; leave --root out");
    let file = RECIPES.get_file(format!("{name}/policy.toml"));
    Ok(file.and_then(File::contents_utf8).context("the recipe has no policy")?.into())
}

fn further_layer(file: &File<'_>) -> Option<PolicySource> {
    let name = file.path().file_name()?.to_str()?;
    let layer =
        name.strip_suffix(".toml").filter(|stem| *stem != "policy" && !stem.ends_with(".test"))?;
    Some(PolicySource::new(file.contents_utf8()?).named(name).in_layer(layer))
}
