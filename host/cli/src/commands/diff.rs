//! `policy diff`, and its words, which an activation prints too.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use oncegate::audit::Source;
use oncegate::{Checker, Digest, MAIN_LAYER, PolicySource, Settings, visible};
use oncegate_api::wire::Nothing;
use oncegate_api::{self as api, Connection};
use oncegate_diff::{Diff, Difference, Example};

use crate::options::{GlobalOptions, OtherLayers, is_version};
use crate::output::{Output, Status, note};

#[derive(Args)]
pub(crate) struct Compare {
    /// A configuration, a pack, a stored version or the start of one, or `active`
    old: String,
    /// The same, for what is to take its place
    new: String,
    /// The component of both configurations, if not the built-in module
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
    /// The layer that `active` stands for
    #[arg(long, value_name = "NAME", default_value = MAIN_LAYER)]
    layer: String,
    #[command(flatten)]
    others: OtherLayers,
    /// Write Markdown, for a pull request
    #[arg(long)]
    markdown: bool,
}

pub(crate) fn run(options: &GlobalOptions, compare: &Compare, out: Output) -> Result<Status> {
    let settings = options.author_settings()?;
    let old = compare.read(&compare.old, options, &settings)?;
    let new = compare.read(&compare.new, options, &settings)?;
    let checker = Checker::new(&settings)?;
    checker.inspect(&old)?;
    checker.inspect(&new)?;
    let mut old_layers = compare.others.beside(&old, &settings.limits)?;
    let mut new_layers = compare.others.beside(&new, &settings.limits)?;
    if compare.old == "active" && old_layers.len() == 1 {
        let gate = options.connect()?;
        old_layers = gate.layers_of(gate.active_version()?)?;
        new_layers = vec![new.clone().in_layer(&compare.layer)];
        new_layers
            .extend(old_layers.iter().filter(|other| other.layer() != compare.layer).cloned());
    }
    // A stored version has loaded beside other layers, which may not be at hand here.
    if !is_version(&compare.new) {
        checker.load_layers(&new_layers)?;
    }
    let mut diff = Diff::between(Some(&old), Some(&new));
    if diff.add_examples(&old_layers, &new_layers, &settings).is_err() {
        note("no calls were tried, since one of the two needs other layers; name them with --with");
    }
    out.show(&diff, || match (compare.markdown, describe(&diff)) {
        (true, _) => markdown(&diff),
        (false, lines) if lines.is_empty() => vec![NO_DIFFERENCE.into()],
        (false, lines) => lines,
    })?;
    Ok(Status::passed(diff.looser.is_empty()))
}

const NO_DIFFERENCE: &str = "The two policies decide alike.";

impl Compare {
    fn read(
        &self,
        name: &str,
        options: &GlobalOptions,
        settings: &Settings,
    ) -> Result<PolicySource> {
        if !is_version(name) {
            return Ok(PolicySource::read(
                name.as_ref(),
                self.module.as_deref(),
                &settings.limits,
            )?);
        }
        let gate = options.connect()?;
        Ok(gate.policy_source(version_named(&gate, name, &self.layer)?)?)
    }
}

/// The version of one layer that `name` stands for. `active` is what `layer` runs.
pub(super) fn version_named(gate: &Connection, name: &str, layer: &str) -> Result<Digest> {
    if name == "active" {
        let layers = gate.send::<api::GetStatus>("", Nothing {})?.layers;
        let names = Vec::from_iter(layers.keys().cloned()).join(", ");
        let version = layers.get(layer).copied();
        return version
            .with_context(|| format!("no active layer is named `{layer}`; there are {names}"));
    }
    let details = gate.send::<api::GetPolicy>(name, Nothing {})?;
    ensure!(
        details.layers.is_empty(),
        "`{name}` is several layers together; `oncegate policy list` has each one's version"
    );
    Ok(details.policy_version)
}

fn sections(diff: &Diff) -> impl Iterator<Item = (&str, &Vec<Difference>)> {
    let all =
        [("Looser", &diff.looser), ("Stricter", &diff.stricter), ("Reworded", &diff.reworded)];
    all.into_iter().filter(|(_, differences)| !differences.is_empty())
}

pub(super) fn describe(diff: &Diff) -> Vec<String> {
    let mut lines = Vec::new();
    for (heading, differences) in sections(diff) {
        lines.push(format!("{}:", heading.to_lowercase()));
        for Difference { place, message, example, .. } in differences {
            lines.push(format!("  {place}: {message}"));
            if let Some(example @ Example { old, new, .. }) = example {
                lines.push(format!("    {}", call_of(example)));
                lines.push(format!("    before, it {old}; now it {new}"));
            }
        }
    }
    lines
}

fn call_of(Example { tool, arguments, target, .. }: &Example) -> String {
    let target = target.as_ref().map(|target| format!(" --target {target}"));
    format!("{tool} {arguments}{}", target.unwrap_or_default())
}

fn markdown(diff: &Diff) -> Vec<String> {
    let mut lines = Vec::new();
    for (heading, differences) in sections(diff) {
        lines.extend([format!("### {heading}"), String::new()]);
        for Difference { place, message, example, .. } in differences {
            lines.push(format!("- {}: {}", code(place), code(message)));
            if let Some(example @ Example { old, new, .. }) = example {
                let call = code(&call_of(example));
                lines.push(format!("  - {call}: before, it {}; now it {}", code(old), code(new)));
            }
        }
        lines.push(String::new());
    }
    if lines.is_empty() { vec![NO_DIFFERENCE.into()] } else { lines }
}

/// A code span that nothing in `text` can end, so that a policy cannot put links or markup in its review.
fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest + 1);
    let padding = if longest > 0 { " " } else { "" };
    format!("{fence}{padding}{}{padding}{fence}", visible(text))
}
