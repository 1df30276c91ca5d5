//! `[tools.NAME]`.

use oncegate_guest::field::{Field, Fields, Kind, Limit};
use oncegate_guest::{Action, Diagnostic, Overrun, Quorum, Risk, Tool};
use serde::Serialize;

use super::destinations::{self, WithoutDestination};
use super::doubts::Setting;
use super::field::FieldReader;
use super::reader::{Item, Read, Table, check_name, suggest};
use super::stated::is_stated;
use super::{Definitions, Flaw, grant, route};
use crate::rule::{BudgetRule, Per, Rule};
use crate::summary::Summary;

const KEYS: [&str; 17] = [
    "http",
    "grant",
    "approval_waits",
    "vouches",
    "marks",
    "ask_after",
    "targets",
    "action",
    "resource",
    "risk",
    "fields",
    "ignore",
    "summary",
    "wide",
    "budgets",
    "approval",
    "definition_digest",
];
const ACTIONS: [(&str, Action); 5] = [
    ("read", Action::Read),
    ("write", Action::Write),
    ("send", Action::Send),
    ("delete", Action::Delete),
    ("execute", Action::Execute),
];
const RISKS: [(&str, Risk); 4] = [
    ("low", Risk::Low),
    ("medium", Risk::Medium),
    ("high", Risk::High),
    ("critical", Risk::Critical),
];

/// A tool whose rule is not encoded yet, since the rest of the policy may still bear on it.
pub(super) struct Declared {
    pub(super) tool: Tool,
    pub(super) rule: Rule,
}

impl Declared {
    pub(super) fn encode(self, extension: &impl Serialize) -> Read<Tool> {
        Ok(Tool { rule: oncegate_guest::encode(&(self.rule, extension))?, ..self.tool })
    }
}

pub(super) fn read<'t>(item: &Item<'t>, definitions: &mut Definitions<'t>) -> Read<Declared> {
    let name = check_name(item.key).map_err(|error| error.at(item.key_span.clone()))?;
    let table = item.table()?;
    table.only(&KEYS, "a tool")?;
    let action = table.required("action", "\"read\"")?.choice(&ACTIONS)?;
    let resource = table.required("resource", "\"orders\"")?.name()?;
    let risk = table.required("risk", "\"high\"")?.choice(&RISKS)?;

    let always_asks = table.get("wide").is_some() || matches!(risk, Risk::High | Risk::Critical);
    let setting = Setting {
        always_asks,
        executes: action == Action::Execute,
        has_effect: action != Action::Read,
    };
    let mut reader = FieldReader::new(definitions, setting);
    let written = table.section("fields")?;
    let fields = reader.tool_fields(&written)?;
    if action == Action::Read && fields.any(|part| matches!(part.kind, Kind::Shell(_))) {
        let error =
            item.key_error(format!("`{name}` runs commands, so its `action` cannot be `read`"));
        return Err(error.help("use `execute`, which a freeze refuses"));
    }
    let counted_by =
        table.optional("budgets", |item| item.list(|name| reader.charge(name, true)))?;
    let FieldReader {
        charges,
        explained_limits,
        first_wide,
        can_ask,
        needed,
        mut warnings,
        mut flaws,
        ..
    } = reader;
    let (task_rule, ask_after) = definitions.names.read_tool(&table, &resource)?;
    let can_ask = can_ask || !needed.is_empty() || !ask_after.is_empty();
    if needed.is_empty() && !always_asks && !matches!(action, Action::Read | Action::Delete) {
        definitions.names.free_writers.push((item.clone(), resource.clone()));
    }
    definitions.names.needed.extend(needed);
    if let Some(vouches) = table.get("vouches").filter(|_| fields.any(|part| part.secret)) {
        let warning = vouches.key_error("a call that holds a secret vouches for nothing");
        warnings
            .push(warning.help("its result could repeat the secret, which the gate does not keep"));
    }
    definitions.explained_limits.extend(explained_limits);

    let mut budgets: Vec<BudgetRule> = Vec::new();
    for (budget, reference) in charges {
        check_owner_field(&budget, &reference, &fields, &name)?;
        flaws.extend(agent_picks_counter(&budget, &reference, &fields));
        if definitions.charged.insert(budget.name.clone())
            || budgets.iter().all(|other| other.name != budget.name)
        {
            budgets.push(budget);
        }
    }

    let summary = table.optional("summary", |item| {
        let summary = Summary::parse(item.str()?, &fields).map_err(|e| e.at(item.value.span()))?;
        if summary.names_a_secret() {
            warnings.push(item.error("this summary names a secret, which will show as `[secret]`"));
        }
        Ok(summary)
    })?;
    let wide = is_wide(&table, first_wide)?;
    if let Some(reason) = table.get("wide") {
        let warning =
            reason.key_error(format!("the tool `{name}` is wide, so it always needs a person"));
        warnings.push(
            warning.help("it can do all that the other tools are denied; narrow it if you can"),
        );
    }
    let can_ask = can_ask
        || always_asks
        || definitions.has_custom
        || definitions.rules.iter().any(|rule| rule.is_about(&name) && rule.asks_its_approvers())
        || budgets.iter().any(|budget| budget.overrun == Overrun::Ask);
    for idle in ["approval", "approval_waits", "grant"]
        .iter()
        .filter_map(|key| table.get(key))
        .filter(|_| !can_ask)
    {
        let diagnostic = idle.key_error(format!(
            "no call to `{name}` needs a person, so `{}` never applies",
            idle.key
        ));
        let found = if idle.key == "approval" { &mut flaws } else { &mut warnings };
        found.push(
            diagnostic.help("set `risk = \"high\"`, give a field `ask_above` or `ask_unless`, or move this to a rule"),
        );
    }
    let mut needs_destination = None;
    match destinations::of_fields(&fields).filter(|_| action != Action::Read && !always_asks) {
        Some((list, WithoutDestination::HasEmptyList)) => needs_destination = Some(list.into()),
        Some((field, WithoutDestination::Slips)) => {
            flaws.push(no_destination(
                written.iter().find(|item| item.key == field).unwrap_or(item),
                &name,
            ));
        }
        _ => {}
    }
    definitions.warnings.append(&mut warnings);
    definitions
        .flaws
        .extend(flaws.into_iter().map(|error| Flaw { error, tools: vec![name.clone()] }));

    let mut secrets = Vec::new();
    fields.walk(&mut |pointer, field| secrets.extend(field.secret.then(|| pointer.to_owned())));
    let ignore = table.optional("ignore", |item| item.list(|name| ignored(name, &fields)))?;
    let keeps_order = fields.any(|part| part.ordered);
    let approval_vouches = !fields.any(Field::is_money) && table.get("approval").is_none();
    let rule = Rule {
        route: table.optional("http", |item| route::read(item, &fields))?,
        has_rules: definitions.rules.iter().any(|rule| rule.is_about(&name)),
        grant: table.optional("grant", |item| grant::read(item, &fields, risk))?,
        written_order: written_order(&written),
        approval_waits: table.optional("approval_waits", grant::lifetime)?,
        fields,
        ignore: ignore.unwrap_or_default(),
        keeps_order,
        risk,
        summary: summary.unwrap_or_else(|| Summary::plain(&name)),
        quorum: table.optional("approval", quorum)?.unwrap_or_default(),
        budgets,
        counted_by: counted_by.unwrap_or_default(),
        task_rule,
        ask_after,
        approval_vouches,
        needs_destination,
        needs_mending: false,
    };
    let definition_digest = table.optional("definition_digest", Item::name)?;
    let tool = Tool::new(&name, action, &resource, risk, &())?;
    Ok(Declared { tool: Tool { wide, secrets, definition_digest, ..tool }, rule })
}

fn no_destination(field: &Item<'_>, tool: &str) -> Diagnostic {
    let message =
        format!("a call to `{tool}` that leaves `{}` out passes with nothing vouched", field.key);
    let help = "say what that means, with `if_absent = \"ask\"`, `\"refuse\"` or `\"pass\"`";
    field.key_error(message).help(help)
}

/// For the fields in the order of their names, each one's rank in the file.
fn written_order(fields: &[Item<'_>]) -> Vec<usize> {
    let mut in_file = Vec::from_iter(fields);
    in_file.sort_by_key(|field| field.key_span.start);
    let by_name = std::collections::BTreeMap::from_iter(
        in_file.iter().enumerate().map(|(rank, field)| (field.key, rank)),
    );
    by_name.into_values().collect()
}

fn ignored(item: &Item<'_>, fields: &Fields) -> Read<String> {
    let name = item.str()?;
    let is_inside_field = |(outer, _): (&str, &str)| fields.get(outer).is_some();
    if fields.get(name).is_some() {
        Err(item.error(format!("`{name}` is both a field and ignored")).help("remove one of them"))
    } else if name.contains('*') || name.split_once('.').is_some_and(is_inside_field) {
        Err(item.error("`ignore` takes the exact names of top-level arguments"))
    } else {
        Ok(name.into())
    }
}

fn is_wide(table: &Table<'_>, first_wide: Option<Item<'_>>) -> Read<bool> {
    let help = "say why that is needed, with `wide = \"the reason\"` on the tool";
    match (table.get("wide"), first_wide) {
        (None, None) => Ok(false),
        (Some(reason), _) if reason.str().is_ok_and(|text| !text.trim().is_empty()) => Ok(true),
        (Some(reason), _) => Err(reason.error("`wide` must be a reason in words").help(help)),
        (None, Some(field)) => {
            let (key, tool) = (field.key, table.owner.key);
            let message =
                format!("`{key}` takes any command, query, value or URL, so `{tool}` is wide");
            Err(field.key_error(message).help(format!("narrow the field, or {help}")))
        }
    }
}

fn check_owner_field(
    budget: &BudgetRule,
    reference: &Item<'_>,
    fields: &Fields,
    tool: &str,
) -> Read<()> {
    let Per::Field(name) = &budget.per else { return Ok(()) };
    let error = |fault: &str| {
        reference.error(format!(
            "the budget `{}` is per `{name}`, which {fault} in `{tool}`",
            budget.name
        ))
    };
    match fields.get(name) {
        None => Err(suggest(error("is not a field"), name, fields.iter().map(|(name, _)| name))),
        Some(field) if field.optional || field.nullable => Err(error("may be absent or null")),
        Some(Field {
            kind:
                Kind::List { .. } | Kind::Map { .. } | Kind::Object(_) | Kind::Either(_) | Kind::Any,
            ..
        }) => Err(error("is not a single value")),
        Some(_) => Ok(()),
    }
}

/// With a new value in the field, the agent would get the stated limit all over again.
fn agent_picks_counter(
    budget: &BudgetRule,
    reference: &Item<'_>,
    fields: &Fields,
) -> Option<Diagnostic> {
    let (Per::Field(name), Some(_)) = (&budget.per, &budget.stated_limit) else { return None };
    if is_stated(fields.get(name)?, Limit::OneOf) {
        return None;
    }
    let message = format!(
        "the limit of `{}` comes from an attribute, and the agent chooses its counter by `{name}`",
        budget.name
    );
    Some(
        reference
            .error(message)
            .help(format!("bind the field, with `one_of = {{ attribute = \"{name}\" }}`")),
    )
}

pub(super) fn quorum(item: &Item<'_>) -> Read<Quorum> {
    let table = item.table()?;
    table.only(&["count", "groups", "user_counts"], "`approval`")?;
    let count = table.optional("count", |item| {
        let count = u8::try_from(item.count()?).ok().filter(|count| *count > 0);
        count.ok_or_else(|| item.error("`count` must be from 1 to 255"))
    })?;
    Ok(Quorum {
        count: count.unwrap_or(1),
        groups: table.optional("groups", |item| item.list(Item::name))?.unwrap_or_default(),
        user_counts: table.optional("user_counts", Item::bool)?.unwrap_or(true),
    })
}
