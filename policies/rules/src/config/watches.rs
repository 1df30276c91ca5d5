//! Holds each `[rules.NAME]` against the tools of all layers, and makes each tool's program.

use std::collections::{BTreeMap, BTreeSet};

use oncegate_guest::guard::{Loaded, Rule, Tool, Watch};
use oncegate_guest::{Diagnostic, encode};

use super::document::Document;
use super::reader::{Read, Table, suggest};
use super::rules::{self, Written};
use super::{Definitions, budget, in_file_order, tasks};
use crate::guard::{Compiled, Program};
use crate::when::{Checked, Syntax, Type, Variable, check};

struct Parsed<'t> {
    written: Written<'t>,
    syntax: Option<Syntax>,
}

/// Unless `is_whole`, another layer may bring a tool or a mark that is missing from `tools`.
pub(crate) fn load(
    config: &str,
    tools: &[Tool],
    is_whole: bool,
) -> Result<Loaded, Vec<Diagnostic>> {
    let mut document = Document::new(config);
    let mut errors = Vec::new();
    match document.read(|root| read(root, config, tools, is_whole, &mut errors)) {
        Ok(loaded) if errors.is_empty() => return Ok(loaded),
        Ok(_) => {}
        Err(error) => errors.push(error),
    }
    let mut errors = in_file_order(errors, &document);
    // A rule about many tools would otherwise fail once for each.
    errors.dedup_by_key(|error| error.bytes);
    Err(errors)
}

fn read(
    root: &Table<'_>,
    config: &str,
    tools: &[Tool],
    is_whole: bool,
    errors: &mut Vec<Diagnostic>,
) -> Read<Loaded> {
    let time_zone = root.optional("time_zone", budget::time_zone)?.unwrap_or("UTC");
    let budgets = root.section("budgets")?;
    let budgets = budgets.iter().map(|item| (item.key, budget::read(item, time_zone).ok()));
    let definitions = Definitions { budgets: budgets.collect(), ..Definitions::default() };
    let mut items = root.section("rules")?;
    items.sort_by_key(|item| item.key_span.start);
    let mut parsed = Vec::new();
    for item in &items {
        let rule = rules::read(item, &definitions).and_then(|written| {
            if is_whole {
                require_names(&written, tools)?;
            }
            Ok(Parsed { syntax: written.syntax(config)?, written })
        });
        parsed.extend(rule.map_err(|error| errors.push(error)).ok());
    }

    let mut watches = Vec::new();
    for tool in tools {
        watches.extend(
            watch(tool, &parsed, time_zone, config)
                .map_err(|error| errors.push(error))
                .ok()
                .flatten(),
        );
    }
    // A rule whose tools are in other layers is checked here unless it reads their fields.
    for rule in
        parsed.iter().filter(|rule| !tools.iter().any(|tool| rule.written.is_about(&tool.name)))
    {
        let syntax = rule.syntax.as_ref().filter(|syntax| !syntax.names_args());
        let flaw = syntax.and_then(|syntax| check(syntax, &Type::Any).err());
        errors.extend(flaw.map(|flaw| rule.written.diagnostic(flaw, config)));
    }
    let rules = parsed.iter().map(|Parsed { written, .. }| Rule {
        name: written.name.clone(),
        after: written.after.as_ref().and_then(|mark| mark.str().ok()).map(Into::into),
        bytes: written.item.key_error("").bytes,
    });
    let mut rules = Vec::from_iter(rules);
    // The host keeps other layers from taking these marks off their tools.
    let set = marks_of(tools);
    for (index, mark) in tasks::marks_under(root, "ask_after")?.iter().enumerate() {
        errors.extend(tasks::never_set(mark, &set).filter(|_| is_whole));
        rules.push(Rule {
            name: format!("ask_after {index}"),
            after: Some(mark.name()?),
            bytes: None,
        });
    }
    Ok(Loaded { rules, watches, budgets: Vec::new() })
}

/// A rule about a tool or a mark that is not there would stop nothing.
fn require_names(rule: &Written<'_>, tools: &[Tool]) -> Read<()> {
    let names = tools.iter().map(|tool| tool.name.as_str());
    if let Some((glob, item)) =
        rule.tools.iter().find(|(glob, _)| !names.clone().any(|name| glob.matches(name)))
    {
        return Err(suggest(
            item.error(format!("no active layer has a tool named `{glob}`")),
            glob.as_str(),
            names,
        ));
    }
    let Some(after) = &rule.after else { return Ok(()) };
    let mark = after.str()?;
    let marks = marks_of(tools);
    if marks.contains(mark) {
        return Ok(());
    }
    let error = after.error(format!("no tool of an active layer sets the mark `{mark}`"));
    Err(suggest(
        error.help(format!("add `marks = [\"{mark}\"]` to the tool that reads it")),
        mark,
        marks.iter().copied(),
    ))
}

fn marks_of(tools: &[Tool]) -> BTreeSet<&str> {
    tools.iter().flat_map(|tool| &tool.marks).map(String::as_str).collect()
}

fn watch(tool: &Tool, rules: &[Parsed<'_>], time_zone: &str, config: &str) -> Read<Option<Watch>> {
    let rules = Vec::from_iter(rules.iter().filter(|rule| rule.written.is_about(&tool.name)));
    if rules.is_empty() {
        return Ok(None);
    }
    let arguments = Type::of_arguments(tool.fields.as_deref().unwrap_or_default());
    let mut compiled = Vec::new();
    let mut reads = BTreeSet::new();
    let mut fields = BTreeSet::new();
    for Parsed { written, syntax } in rules {
        let checked = syntax.as_ref().map(|syntax| check(syntax, &arguments)).transpose().map_err(
            |flaw| {
                let mut error = written.diagnostic(flaw, config);
                error.message = format!("for the tool `{}`, {}", tool.name, error.message);
                if written.tools.is_empty() {
                    error.help.get_or_insert("with no `tools`, a rule must fit every tool".into());
                }
                error
            },
        )?;
        let mut variables =
            checked.as_ref().map(|checked| checked.variables.clone()).unwrap_or_default();
        variables.extend(
            written
                .budgets
                .iter()
                .any(|budget| !budget.can_count(true))
                .then_some(Variable::Amounts),
        );
        let needs_fields = [Variable::Args, Variable::Amounts, Variable::Destinations]
            .iter()
            .any(|part| variables.contains(part));
        if needs_fields && tool.fields.is_none() {
            let error = written.item.key_error(format!(
                "this rule reads the values of `{}`, whose module does not describe its fields",
                tool.name
            ));
            return Err(error.help(
                "rebuild that module with this release's SDK, or leave the tool out of `tools`",
            ));
        }
        reads.extend(variables.into_iter().filter_map(part_of_tool).map(String::from));
        let when = checked.map(|Checked { node, fields: read, .. }| {
            fields.extend(read);
            node
        });
        let Written { name, reason, then, budgets, .. } = written;
        compiled.push(Compiled {
            name,
            when,
            reason,
            then: then.clone(),
            budgets: budgets.clone(),
        });
    }
    reads.extend(
        fields.iter().map(|name| format!("/{}", name.replace('~', "~0").replace('/', "~1"))),
    );
    let mut members = if let Type::Object(members) = arguments { members } else { BTreeMap::new() };
    members.retain(|name, _| fields.contains(name));
    let names = compiled.iter().map(|rule| rule.name.into()).collect();
    let program = Program {
        action: &tool.action,
        resource: &tool.resource,
        time_zone,
        arguments: Type::Object(members),
        rules: compiled,
    };
    Ok(Some(Watch {
        tool: tool.name.clone(),
        rules: names,
        reads: Vec::from_iter(reads),
        program: encode(&program)?,
    }))
}

/// What a tool's own layer says of it, and so must not change under the rule.
fn part_of_tool(variable: Variable) -> Option<&'static str> {
    match variable {
        Variable::Action => Some("action"),
        Variable::Resource => Some("resource"),
        Variable::Amounts => Some("amounts"),
        Variable::Destinations => Some("destinations"),
        _ => None,
    }
}
