//! A policy as plain tables, whose keys are those of the TOML.

use std::collections::BTreeMap;

use oncegate::PolicySource;
use oncegate_rules::PathType;
use serde_json::{Value, json};

pub(crate) const PRESET: &str = "preset = 'coding-agent'";

/// A tool, a field, a budget or a rule.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Table {
    /// One that is absent is null.
    pub(crate) settings: BTreeMap<String, Value>,
    /// Its own fields, by name.
    pub(crate) fields: Tables,
    /// The types inside it, such as `items`, or the choices of an `either`.
    pub(crate) parts: Tables,
}

pub(crate) type Tables = BTreeMap<String, Table>;

#[derive(Default)]
pub(crate) struct Outline {
    pub(crate) tools: Tables,
    pub(crate) budgets: Tables,
    pub(crate) rules: Tables,
    /// The two lists that `oncegate run` reads, whether or not a tool does.
    pub(crate) walls: Option<Tables>,
}

impl Outline {
    /// `None` if the built-in module cannot read it.
    pub(crate) fn of(source: Option<&PolicySource>) -> Option<Self> {
        let config = source.map_or("", PolicySource::config);
        let whole = oncegate_rules::outline(config)?;
        let whole = serde_json::to_value(whole).ok()?;
        let section = |name, read: fn(&Value) -> Table| {
            members(whole.get(name)).map(|(name, value)| (name, read(&value))).collect()
        };
        Some(Self {
            tools: section("tools", Table::of_tool),
            budgets: section("budgets", Table::of_budget),
            rules: section("rules", Table::new),
            walls: walls(config),
        })
    }
}

impl Table {
    pub(crate) fn get(&self, key: &str) -> &Value {
        self.settings.get(key).unwrap_or(&Value::Null)
    }

    /// The field's type, such as `money`.
    pub(crate) fn kind(&self) -> &str {
        self.get("type").as_str().unwrap_or_default()
    }

    pub(crate) fn is(&self, key: &str) -> bool {
        !matches!(self.get(key), Value::Null | Value::Bool(false))
    }

    /// Whether `holds` is true of it, or of anything inside it.
    pub(crate) fn any(&self, holds: &impl Fn(&Self) -> bool) -> bool {
        holds(self) || self.fields.values().chain(self.parts.values()).any(|part| part.any(holds))
    }

    fn new(value: &Value) -> Self {
        Self { settings: members(Some(value)).collect(), ..Self::default() }
    }

    fn of_budget(value: &Value) -> Self {
        let mut budget = Self::new(value);
        budget.rename("limits", "limit");
        budget
    }

    fn of_tool(value: &Value) -> Self {
        let mut tool = Self::new(value);
        // Each of these follows from other settings.
        for key in ["budgets", "has_rules", "keeps_order", "written_order"] {
            tool.settings.remove(key);
        }
        tool.fields = fields_in(&tool.take("fields"));
        let task_rule = tool.take("task_rule");
        tool.settings.extend(members(Some(&task_rule)));
        tool.settings.retain(|key, value| key != "targets" || !items(value).is_empty());
        if let Some(Value::Object(grant)) = tool.settings.get_mut("grant") {
            let offer = grant.remove("offer");
            grant.extend(members(offer.as_ref()));
        }
        for (old, new) in [("counted_by", "budgets"), ("quorum", "approval"), ("route", "http")] {
            tool.rename(old, new);
        }
        tool
    }

    fn of_field(value: &Value) -> Self {
        let mut field = Self::new(value);
        let kind = field.take("kind");
        let bare = || (kind.as_str().unwrap_or_default().into(), Value::Null);
        let (name, options) = members(Some(&kind)).next().unwrap_or_else(bare);
        field.settings.insert("type".into(), name.to_lowercase().into());
        match field.kind() {
            "object" => field.fields = fields_in(&options),
            "either" => {
                let choices = items(&options).iter().map(Self::of_field);
                field.parts = choices.map(|choice| (choice.name_as_choice(), choice)).collect();
            }
            _ => field.settings.extend(members(Some(&options))),
        }
        for key in ["items", "values", "paths", "written_paths"] {
            let part = Some(field.take(key)).filter(|part| !part.is_null());
            field.parts.extend(part.map(|part| (key.into(), Self::of_field(&part))));
        }
        if field.get("if_absent") == "Unsaid" {
            field.settings.insert("if_absent".into(), "Pass".into());
        }
        for (old, new) in
            [("vouched_as", "ask_unless_vouched"), ("links_as", "links"), ("reasons", "reason")]
        {
            field.rename(old, new);
        }
        field
    }

    /// Money is the one type that can be two choices of an `either`.
    fn name_as_choice(&self) -> String {
        let is_second = self.kind() == "money" && self.get("notation") != "String";
        if is_second { "money as a number".into() } else { self.kind().into() }
    }

    fn take(&mut self, key: &str) -> Value {
        self.settings.remove(key).unwrap_or_default()
    }

    fn rename(&mut self, old: &str, new: &str) {
        let value = self.take(old);
        self.settings.insert(new.into(), value);
    }
}

/// `None` if it has neither type, and so has the preset's.
pub(crate) fn walls(config: &str) -> Option<Tables> {
    let [file, written] = ["file", "written_file"].map(|name| PathType::read(config, name));
    if file.is_none() && written.is_none() {
        return None;
    }
    let table = |entries: Vec<String>| {
        let entry = |text: &String| json!({"shown": text, "is_exception": text.starts_with('!')});
        Table::new(&json!({"in run": Vec::from_iter(entries.iter().map(entry))}))
    };
    let closed = table(file.or_else(|| PathType::read(PRESET, "file"))?.closed_entries());
    let guarded =
        table(written.or_else(|| PathType::read(PRESET, "written_file"))?.guarded_entries());
    Some([("file".into(), closed), ("written_file".into(), guarded)].into())
}

fn fields_in(pairs: &Value) -> Tables {
    let field = |pair: &Value| Some((pair.get(0)?.as_str()?.into(), Table::of_field(pair.get(1)?)));
    items(pairs).iter().filter_map(field).collect()
}

fn members(object: Option<&Value>) -> impl Iterator<Item = (String, Value)> + use<> {
    object.and_then(Value::as_object).cloned().unwrap_or_default().into_iter()
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A setting or an entry as people write it.
pub(crate) fn written(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        Value::Array(list) => format!("[{}]", joined(list.iter().map(written).collect())),
        Value::Object(members) => {
            if let Ok(amount) = serde_json::from_value::<oncegate_guest::Amount>(value.clone()) {
                return format!("{} {}", amount.number(), amount.unit);
            }
            let member = |(key, value)| format!("{} {}", str::to_lowercase(key), written(value));
            let entry = members.get("shown").or(members.get("usage"));
            let all = members.iter().map(|(key, value)| member((key.as_str(), value)));
            entry.map_or_else(|| joined(all.collect()), written)
        }
        other => other.to_string(),
    }
}
