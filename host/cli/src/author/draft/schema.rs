//! Reads JSON Schema as tools really use it: drafts 4 to 2020-12, and OpenAPI's `nullable`.

use std::collections::BTreeMap;

use oncegate_json::Value;

use super::shape::{Kind, Member, Shape};

const DEPTH_MAX: usize = 40;
/// References can make a small schema describe an enormous tree.
const SCHEMAS_MAX: usize = 5000;
/// They narrow a value in ways that only the tool itself will check.
const UNENFORCED: [&str; 12] = [
    "pattern",
    "minLength",
    "multipleOf",
    "minItems",
    "uniqueItems",
    "contains",
    "not",
    "if",
    "propertyNames",
    "dependentRequired",
    "minProperties",
    "maxProperties",
];

pub(super) fn read<'s>(root: &'s Value<'s>) -> Shape {
    Reader { root, open: Vec::new(), left: SCHEMAS_MAX, is_in_api: false }.shape(root)
}

/// One schema of an OpenAPI document.
pub(super) fn read_in_api<'s>(document: &'s Value<'s>, schema: &'s Value<'s>) -> Shape {
    Reader { root: document, open: Vec::new(), left: SCHEMAS_MAX, is_in_api: true }.shape(schema)
}

struct Reader<'s> {
    root: &'s Value<'s>,
    /// The schemas being read, to find one that contains itself.
    open: Vec<&'s Value<'s>>,
    left: usize,
    /// An API's free keys are data, such as `metadata`. A tool's are often variables or headers.
    is_in_api: bool,
}

impl<'s> Reader<'s> {
    fn shape(&mut self, schema: &'s Value<'s>) -> Shape {
        self.left = self.left.saturating_sub(1);
        match schema {
            Value::Bool(true) => Shape::of(Kind::Unstated),
            Value::Bool(false) => Shape::of(Kind::Nothing),
            _ if self.open.iter().any(|open| std::ptr::eq(*open, schema)) => {
                Shape::wide("its schema contains itself")
            }
            _ if self.open.len() == DEPTH_MAX || self.left == 0 && self.open.len() > 1 => {
                Shape::wide("its schema is too deep or too large to write out")
            }
            Value::Object(_) => {
                self.open.push(schema);
                let shape = self.combined(schema);
                self.open.pop();
                shape
            }
            other => Shape::wide(format!("its schema is {}", other.kind())),
        }
    }

    fn combined(&mut self, schema: &'s Value<'s>) -> Shape {
        let mut shape = self.own(schema);
        for reference in ["$ref", "$dynamicRef"].into_iter().filter_map(|key| text(schema, key)) {
            shape = shape.and(match resolve(self.root, reference) {
                Some(target) => self.shape(target),
                None => Shape::wide(format!("it refers to {reference}, which is not in the file")),
            });
        }
        for part in list(schema, "allOf") {
            shape = shape.and(self.shape(part));
        }
        for key in ["anyOf", "oneOf"] {
            let choices = list(schema, key).iter().map(|choice| self.choice(&shape, choice));
            shape = choices.reduce(Shape::or).unwrap_or(shape);
        }
        // These apply to some calls only, so all that they can do here is declare members.
        let dependent = ["dependentSchemas", "dependencies"].map(|key| members(schema, key));
        let conditional = ["if", "then", "else"].into_iter().filter_map(|key| schema.get(key));
        let declared: Vec<_> = match &shape.kind {
            Kind::Object(members, _) => members.keys().cloned().collect(),
            _ => Vec::new(),
        };
        for part in conditional.chain(dependent.into_iter().flatten().map(|(_, part)| part)) {
            if part.as_object().is_some() && matches!(shape.kind, Kind::Object(..)) {
                shape = self.with_members_of(shape, &declared, part);
            }
        }

        // Python's `name: str = None` gives a schema that its own default does not fit.
        shape.nullable |= is_set(schema, "nullable")
            || is_set(schema, "x-nullable")
            || schema.get("default") == Some(&Value::Null);
        shape
    }

    /// One alternative, with what its parent says of all of them.
    fn choice(&mut self, parent: &Shape, choice: &'s Value<'s>) -> Shape {
        let choice = self.shape(choice);
        self.left = self.left.saturating_sub(1);
        match choice.kind {
            Kind::Nothing => Shape { description: parent.description.clone(), ..choice },
            _ => parent.clone().and(choice),
        }
    }

    fn with_members_of(
        &mut self,
        mut shape: Shape,
        declared: &[String],
        part: &'s Value<'s>,
    ) -> Shape {
        if let (Kind::Object(members, _), Kind::Object(more, _)) =
            (&mut shape.kind, self.shape(part).kind)
        {
            for (name, Member { shape, .. }) in more {
                // Where the condition fails, the member may hold more than these values.
                let shape = Shape { values: None, bounds: BTreeMap::new(), ..shape };
                match members.get_mut(&name) {
                    Some(_) if declared.contains(&name) => {}
                    Some(member) => member.shape = std::mem::take(&mut member.shape).or(shape),
                    None => drop(members.insert(name, Member { shape, required: false })),
                }
            }
        }
        shape
    }

    /// What the schema says without following a reference or a combination.
    fn own(&mut self, schema: &'s Value<'s>) -> Shape {
        let has = |keys: &[&str]| keys.iter().any(|key| schema.get(key).is_some());
        let mut types: Vec<_> = match schema.get("type") {
            Some(Value::List(types)) => types.iter().map(Value::to_plain_text).collect(),
            name => name.iter().map(|name| name.to_plain_text()).collect(),
        };
        let is_typed = !types.is_empty();
        if !is_typed && (has(&["properties"]) || !list(schema, "required").is_empty()) {
            types.push("object".into());
        } else if !is_typed && has(&["items", "prefixItems"]) {
            types.push("array".into());
        }
        let typed = types.iter().map(|name| self.typed(&name.to_lowercase(), schema));
        let mut shape = typed.reduce(Shape::or).unwrap_or_else(|| Shape::of(Kind::Unstated));
        shape.nullable |= !is_typed;

        let constant = schema.get("const").map(std::slice::from_ref);
        if let Some(values) = constant.or(schema.get("enum").and_then(Value::as_list)) {
            let listed = values.iter().map(exactly).reduce(Shape::or);
            let listed = listed.unwrap_or_else(|| Shape::of(Kind::Nothing));
            // Generators often say "or null" in only one of the two places.
            let nullable = listed.nullable || is_typed && shape.nullable;
            shape = match listed.kind {
                Kind::Wide(_) => shape.and(listed),
                _ => listed.and(shape),
            };
            shape.nullable = nullable;
        }

        shape.description = text(schema, "description").unwrap_or_default().into();
        shape.format = match schema.get("writeOnly") {
            Some(Value::Bool(true)) => "password".into(),
            _ => text(schema, "format").unwrap_or_default().into(),
        };
        let unenforced = UNENFORCED.iter().filter_map(|key| Some((key, schema.get(key)?)));
        shape.notes.extend(unenforced.map(|(key, value)| format!("{key} {:.80}", value.to_text())));
        shape
    }

    fn typed(&mut self, name: &str, schema: &'s Value<'s>) -> Shape {
        const RANGE: &[[&str; 2]] = &[
            ["exclusiveMinimum", "min"],
            ["exclusiveMaximum", "max"],
            ["minimum", "min"],
            ["maximum", "max"],
        ];
        let (kind, bounds): (_, &[[&'static str; 2]]) = match name {
            "null" => return exactly(&Value::Null),
            "string" => (Kind::Text, &[["maxLength", "max_length"]]),
            "integer" => (Kind::Integer, RANGE),
            "number" => (Kind::Number, RANGE),
            "boolean" => (Kind::Boolean, &[]),
            "array" => (Kind::List(Box::new(self.items(schema))), &[["maxItems", "max_items"]]),
            "object" => (self.object(schema), &[]),
            other => (Kind::Wide(format!("`{other}` is not a JSON Schema type")), &[]),
        };
        let bounds = bounds.iter().filter_map(|[key, option]| match schema.get(key)? {
            Value::Number(bound) => Some((*option, bound.to_string())),
            _ => None,
        });
        Shape { bounds: bounds.collect(), ..Shape::of(kind) }
    }

    fn items(&mut self, schema: &'s Value<'s>) -> Shape {
        let (tuple, rest) = match schema.get("items") {
            Some(Value::List(tuple)) => (tuple.as_slice(), schema.get("additionalItems")),
            rest => (list(schema, "prefixItems"), rest),
        };
        let most = schema.get("maxItems").and_then(|most| most.to_plain_text().parse().ok());
        let rest = match rest {
            _ if !tuple.is_empty() && most.is_some_and(|most: usize| most <= tuple.len()) => {
                Shape::of(Kind::Nothing)
            }
            Some(rest) => self.shape(rest),
            None => Shape::of(Kind::Unstated),
        };
        tuple.iter().map(|item| self.shape(item)).fold(rest, Shape::or)
    }

    fn object(&mut self, schema: &'s Value<'s>) -> Kind {
        let mut declared = BTreeMap::<String, Member>::new();
        for name in list(schema, "required").iter().filter_map(Value::as_str) {
            declared
                .insert(name.into(), Member { shape: Shape::of(Kind::Unstated), required: true });
        }
        for (name, property) in members(schema, "properties") {
            // A server fills in what is read-only, so only an answer must have it.
            let required = declared.contains_key(name) && !is_set(property, "readOnly");
            declared.insert(name.into(), Member { shape: self.shape(property), required });
        }

        let others = schema.get("additionalProperties").or(schema.get("unevaluatedProperties"));
        let is_map = others.and_then(Value::as_object).is_some_and(|s| s.iter().next().is_some())
            || members(schema, "patternProperties").next().is_some();
        let has_only_free_keys = declared.is_empty() && schema.get("patternProperties").is_none();
        if let Some(values) = others.filter(|_| is_map && has_only_free_keys && self.is_in_api) {
            return Kind::Map(Box::new(self.shape(values)));
        }
        // A tool's arguments as a whole cannot be an `any`.
        if is_map && !self.is_at_top() {
            return Kind::Wide("it is a map, whose keys are not known in advance".into());
        }
        Kind::Object(declared, !is_map && others == Some(&Value::Bool(false)))
    }

    /// Whether the schema being read describes the arguments themselves, not a part of them.
    fn is_at_top(&self) -> bool {
        self.open.windows(2).all(|pair| {
            let [parent, child] = pair else { return true };
            let is_child = |value: &Value<'_>| std::ptr::eq(value, *child);
            !members(parent, "properties").any(|(_, property)| is_child(property))
        })
    }
}

/// Only within the file: a draft never fetches.
pub(super) fn resolve<'s>(root: &'s Value<'s>, reference: &str) -> Option<&'s Value<'s>> {
    let id = text(root, "$id").unwrap_or_default();
    let fragment = reference.strip_prefix(id).unwrap_or(reference).strip_prefix('#')?;
    let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8().ok()?;
    if !fragment.is_empty() && !fragment.starts_with('/') {
        let definitions = members(root, "$defs").chain(members(root, "definitions"));
        let mut schemas = definitions.map(|(_, schema)| schema);
        return schemas.find(|schema| text(schema, "$anchor") == Some(&fragment));
    }
    fragment.split('/').skip(1).try_fold(root, |value, step| match value {
        Value::List(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(&step.replace("~1", "/").replace("~0", "~")),
    })
}

/// The shape of one entry of an `enum`.
fn exactly(value: &Value<'_>) -> Shape {
    let kind = match value {
        Value::Null => return Shape { nullable: true, ..Shape::of(Kind::Nothing) },
        Value::String(_) => Kind::Text,
        Value::Bool(_) => Kind::Boolean,
        Value::Number(_) => Kind::Number,
        _ => return Shape::wide("it is one of several lists or objects"),
    };
    Shape { values: Some(vec![value.clone().into_owned()]), ..Shape::of(kind) }
}

pub(super) fn is_set(holder: &Value<'_>, key: &str) -> bool {
    holder.get(key) == Some(&Value::Bool(true))
}

pub(super) fn text<'s>(schema: &'s Value<'s>, key: &str) -> Option<&'s str> {
    schema.get(key)?.as_str()
}

pub(super) fn list<'s>(schema: &'s Value<'s>, key: &str) -> &'s [Value<'s>] {
    schema.get(key).and_then(Value::as_list).unwrap_or_default()
}

pub(super) fn members<'s>(
    schema: &'s Value<'s>,
    key: &str,
) -> impl Iterator<Item = (&'s str, &'s Value<'s>)> + use<'s> {
    schema.get(key).and_then(Value::as_object).into_iter().flat_map(|members| members.iter())
}
