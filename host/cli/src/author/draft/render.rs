//! Writes a tool's TOML. A definition is a stranger's text, so it only ever stands quoted or in a
//! one-line comment.

use std::collections::BTreeMap;

use oncegate::{Action, Risk, visible};

use super::hints::Guess;
use super::limits::{enum_as_pattern, limits};
use super::quote::quoted;
use super::shape::{Kind, Member, Shape};
use super::{Definition, argument_hints, hints, schema, vouching};

pub(crate) const HEADER: &str = "\
# A draft, to be read and tightened. Names and annotations are only hints, so a tool that may
# change or send anything needs a person. A property that is not listed here is refused.
";
/// A policy takes deeper fields, but nobody could review them.
const DEPTH_MAX: usize = 16;

pub(super) fn hosted_tool(kind: &str, out: &mut String) {
    out.push('\n');
    comment(&format!("Left out: `{kind}` has no name, so its calls never reach the gate."), out);
}

pub(super) fn tool(tool: &Definition<'_>, trusts_annotations: bool, out: &mut String) {
    let shape = tool.schema.map(schema::read).unwrap_or_default();
    let guess = hints::tool(tool, &shape, trusts_annotations);
    let digest = oncegate_mcp::definition_digest(tool.whole);
    let more = Vec::from_iter(digest.map(|digest| ("definition_digest", quoted(&digest))));
    table(tool, &shape, guess, &more, out);
}

/// `more` are further keys of the tool, each with its TOML.
pub(super) fn table(
    tool: &Definition<'_>,
    shape: &Shape,
    mut guess: Guess,
    more: &[(&str, String)],
    out: &mut String,
) {
    let only_reads = guess.action == Action::Read;
    let mut fields = FieldWriter { tool, only_reads, text: String::new(), wide: Vec::new() };
    let mut notes = shape.notes.clone();
    match &shape.kind {
        Kind::Object(members, closed) => {
            fields.members(members, "", 0);
            let open = tool.schema.and_then(|schema| schema.get("additionalProperties"));
            let has_patterns = tool.schema.is_some_and(|s| s.get("patternProperties").is_some());
            if !closed && (open.is_some() || has_patterns) {
                notes.push("further properties, which are refused until declared".into());
            }
        }
        Kind::Unstated => {}
        _ => {
            let reason = shape.why_wide().unwrap_or("its schema is not that of an object");
            fields.wide.push(format!("its arguments are unknown: {reason}"));
        }
    }

    out.push('\n');
    comment(tool.description, out);
    out.push_str(&format!("[tools.{}]\n", key(&tool.name)));
    comment(&guess.reason, out);
    fields.wide.dedup();
    if !fields.wide.is_empty() {
        guess.risk = guess.risk.max(Risk::High);
    }
    let mut lines = vec![
        ("action", guess.action.to_string()),
        ("resource", guess.resource),
        ("risk", guess.risk.to_string()),
    ];
    lines.extend((!fields.wide.is_empty()).then(|| ("wide", fields.wide.join(", "))));
    out.extend(lines.iter().map(|(key, value)| format!("{key} = {}\n", quoted(value))));
    out.extend(more.iter().map(|(key, value)| format!("{key} = {value}\n")));
    unenforced(&notes, out);
    if only_reads {
        vouching::about_result(tool).iter().for_each(|line| comment(line, out));
    }
    if !fields.text.is_empty() {
        out.push_str(&format!("\n[tools.{}.fields]\n{}", key(&tool.name), fields.text));
    }
}

struct FieldWriter<'w> {
    tool: &'w Definition<'w>,
    only_reads: bool,
    text: String,
    wide: Vec<String>,
}

impl FieldWriter<'_> {
    fn members(&mut self, members: &BTreeMap<String, Member>, prefix: &str, depth: usize) {
        for (name, Member { shape, required }) in members {
            let mut options = Vec::from_iter((!required).then(|| ("optional", "true".into())));
            comment(&shape.description, &mut self.text);
            if argument_hints::is_secret(self.tool, name, shape) {
                comment("Likely a secret, so it is never stored or shown.", &mut self.text);
                options.push(("secret", "true".into()));
            }
            self.field(name, &format!("{prefix}{}", key(name)), shape, options, depth);
        }
    }

    fn field(
        &mut self,
        name: &str,
        path: &str,
        shape: &Shape,
        mut options: Vec<(&'static str, String)>,
        depth: usize,
    ) {
        let too_deep = (depth == DEPTH_MAX).then_some("it is nested too deeply to write out");
        let inexpressible = too_deep.or(shape.why_wide());
        if let Some(reason) = inexpressible.or(argument_hints::why_wide(self.tool, name, shape)) {
            comment(&format!("Wide: {reason}."), &mut self.text);
            self.wide.push(format!("{name:.60} takes anything"));
        } else if let Some(advice) = argument_hints::advice(name, shape) {
            comment(advice, &mut self.text);
        }
        if let Some(advice) = vouching::about_field(name, shape).filter(|_| !self.only_reads) {
            comment(&advice, &mut self.text);
        }
        unenforced(&shape.notes, &mut self.text);

        let pattern = enum_as_pattern(shape);
        let type_name = match &shape.kind {
            _ if inexpressible.is_some() => "any",
            Kind::Integer => "integer",
            Kind::Number => "number",
            Kind::Boolean => "boolean",
            Kind::List(_) => "list",
            Kind::Object(..) => "object",
            Kind::Map(_) => "map",
            Kind::Either(_) => "either",
            _ if pattern.is_some() => "token",
            _ => "text",
        };
        options.insert(0, ("type", quoted(type_name)));
        if inexpressible.is_some() {
            // Nothing says that the order of its keys is free.
            options.push(("ordered", "true".into()));
        } else {
            options.extend(shape.nullable.then(|| ("nullable", "true".into())));
            match pattern {
                Some(pattern) => options.push(("pattern", quoted(&pattern))),
                None => options.extend(limits(shape)),
            }
            let has = |keys: [&str; 2]| options.iter().any(|(key, _)| keys.contains(key));
            // The schema's limits say what the tool takes, so leaving it out dodges no rule.
            if has(["optional", "nullable"]) && is_limited(shape) {
                options.push(("if_absent", quoted("pass")));
            }
            if argument_hints::is_path(name, shape) {
                options.push(("none_of", "[\"@secret_files\"]".into()));
            }
        }

        match &shape.kind {
            Kind::List(items) if inexpressible.is_none() => {
                self.dotted(path, &options);
                self.field(name, &format!("{path}.items"), items, Vec::new(), depth + 1);
            }
            Kind::Map(values) if inexpressible.is_none() => {
                self.dotted(path, &options);
                self.field(name, &format!("{path}.values"), values, Vec::new(), depth + 1);
            }
            Kind::Object(members, _) if inexpressible.is_none() => {
                options.extend(members.is_empty().then(|| ("fields", "{}".into())));
                self.dotted(path, &options);
                self.members(members, &format!("{path}.fields."), depth + 1);
            }
            Kind::Either(choices) if inexpressible.is_none() => {
                self.dotted(path, &options);
                for (kind, choice) in choices {
                    let choice = Shape { description: shape.description.clone(), ..choice.clone() };
                    self.field(name, &format!("{path}.{kind}"), &choice, Vec::new(), depth + 1);
                }
            }
            _ if options.len() == 1 => self.text.push_str(&format!("{path} = \"{type_name}\"\n")),
            _ => self.text.push_str(&format!("{path} = {}\n", inline_table(&options))),
        }
    }

    fn dotted(&mut self, path: &str, options: &[(&str, String)]) {
        self.text.extend(options.iter().map(|(key, value)| format!("{path}.{key} = {value}\n")));
    }
}

pub(super) fn inline_table(members: &[(&str, String)]) -> String {
    let members = members.iter().map(|(name, value)| format!("{} = {value}", key(name)));
    format!("{{ {} }}", Vec::from_iter(members).join(", "))
}

fn is_limited(shape: &Shape) -> bool {
    match &shape.kind {
        Kind::Either(choices) => choices.values().any(is_limited),
        Kind::List(inner) | Kind::Map(inner) => is_limited(inner),
        Kind::Object(members, _) => members.values().any(|member| is_limited(&member.shape)),
        _ => limits(shape).iter().any(|(option, _)| *option != "max_length"),
    }
}

fn unenforced(notes: &[String], out: &mut String) {
    let mut notes = notes.to_vec();
    notes.sort();
    notes.dedup();
    if !notes.is_empty() {
        comment(&format!("In the schema, but not here: {}.", notes.join("; ")), out);
    }
}

pub(super) fn comment(text: &str, out: &mut String) {
    const CHARS_MAX: usize = 200;
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if !line.is_empty() {
        let more = if line.chars().count() > CHARS_MAX { "..." } else { "" };
        out.push_str(&format!("# {}{more}\n", visible(&format!("{line:.CHARS_MAX$}"))));
    }
}

fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if !name.is_empty() && name.chars().all(is_bare) { name.into() } else { quoted(name) }
}
