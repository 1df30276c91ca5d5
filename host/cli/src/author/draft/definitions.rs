//! Lists of tools, as MCP and the models' providers write them.

use anyhow::{Context, Result, bail, ensure};
use oncegate_json::Value;

/// Where MCP, OpenAI, Anthropic and Gemini keep a tool's schema.
const SCHEMA_KEYS: [&str; 5] =
    ["inputSchema", "parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema"];
const LIST_KEYS: [&str; 4] =
    ["tools", "functions", "functionDeclarations", "function_declarations"];

/// One tool, as its server describes it. Nothing in it is trusted.
pub(super) struct Definition<'d> {
    pub(super) name: String,
    pub(super) description: &'d str,
    pub(super) schema: Option<&'d Value<'d>>,
    pub(super) whole: &'d Value<'d>,
}

pub(super) enum Entry<'d> {
    Tool(Definition<'d>),
    /// The type of a tool that the model's provider runs, and so has no name.
    Hosted(&'d str),
}

pub(super) fn read<'d>(document: &'d Value<'d>) -> Result<Vec<Entry<'d>>> {
    let holder = document.get("result").unwrap_or(document);
    let is_one = ["name", "function"].iter().any(|key| holder.get(key).is_some());
    let list = match holder.as_list().or(list_in(holder)) {
        Some(list) if !is_namespace(holder) => list,
        _ if is_one => std::slice::from_ref(holder),
        _ => bail!("expected a list of tools, or an object with such a list under `tools`"),
    };
    let mut entries = Vec::new();
    add_all(list, "", &mut entries)?;
    Ok(entries)
}

fn add_all<'d>(list: &'d [Value<'d>], prefix: &str, entries: &mut Vec<Entry<'d>>) -> Result<()> {
    for (index, item) in list.iter().enumerate() {
        let name = item.get("name").and_then(Value::as_str);
        let added = match (list_in(item), name) {
            (Some(inner), Some(name)) if is_namespace(item) => {
                add_all(inner, &format!("{prefix}{name}."), entries)
            }
            (Some(inner), None) => add_all(inner, prefix, entries),
            _ => entry(item, prefix).map(|entry| entries.push(entry)),
        };
        added.with_context(|| format!("tool {} of the list", index + 1))?;
    }
    Ok(())
}

fn list_in<'d>(holder: &'d Value<'d>) -> Option<&'d [Value<'d>]> {
    LIST_KEYS.iter().find_map(|key| holder.get(key)?.as_list())
}

fn is_namespace(item: &Value<'_>) -> bool {
    item.get("type").and_then(Value::as_str) == Some("namespace")
}

fn entry<'d>(item: &'d Value<'d>, prefix: &str) -> Result<Entry<'d>> {
    let whole = item.get("function").or(item.get("toolSpec")).unwrap_or(item);
    let members = whole.as_object().with_context(|| format!("it is {}", whole.kind()))?;
    let text = |key| whole.get(key).and_then(Value::as_str);
    let name = match (text("name"), text("type"), &*Vec::from_iter(members.iter())) {
        (Some(name), ..) => name,
        (None, Some(kind), _) if kind != "function" => return Ok(Entry::Hosted(kind)),
        // Gemini writes one as `{"googleSearch": {}}`.
        (None, None, [(kind, Value::Object(_))]) if !SCHEMA_KEYS.contains(kind) => {
            return Ok(Entry::Hosted(kind));
        }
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
    // Bedrock wraps it.
    let schema = schema.map(|schema| schema.get("json").unwrap_or(schema));
    let description = text("description").unwrap_or_default();
    Ok(Entry::Tool(Definition { name: format!("{prefix}{name}"), description, schema, whole }))
}
