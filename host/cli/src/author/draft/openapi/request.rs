//! An operation's parameters and body, as one object of arguments and the route that carries them.

use std::collections::BTreeMap;

use heck::ToSnakeCase;
use oncegate::{BodyFormat, Route};
use oncegate_json::Value;

use super::document::{Document, Operation};
use crate::author::draft::schema::{self, is_set, list, members, text};
use crate::author::draft::shape::{Kind, Member, Shape};
use crate::author::draft::words::mentions;

const FORM: &str = "application/x-www-form-urlencoded";
/// The gate sets or passes these by itself.
const GATES_HEADERS: &str = "authorization accept content_type content_length user_agent x_api_key";

pub(super) struct Request {
    pub(super) route: Route,
    pub(super) arguments: Shape,
    pub(super) idempotency_header: Option<String>,
}

struct Builder<'b, 'd> {
    document: &'b Document<'d>,
    route: Route,
    fields: BTreeMap<String, Member>,
    notes: Vec<String>,
    idempotency_header: Option<String>,
}

impl Request {
    /// The error says why the gate cannot serve the operation.
    pub(super) fn of<'d>(
        document: &Document<'d>,
        operation: &Operation<'d>,
    ) -> Result<Self, String> {
        let mut route = Route::default();
        route.method.clone_from(&operation.method);
        route.path = operation.path.into();
        let mut builder = Builder {
            document,
            route,
            fields: BTreeMap::new(),
            notes: Vec::new(),
            idempotency_header: None,
        };
        let mut parameters = document.parameters(operation)?;
        parameters.retain(|parameter| !document.is_credential(parameter));
        let those_in =
            |place| parameters.iter().copied().filter(move |one| text(one, "in") == Some(place));

        // Swagger names the body's types apart from its schema.
        let holder =
            if operation.whole.get("consumes").is_some() { operation.whole } else { document.root };
        let consumes = Vec::from_iter(list(holder, "consumes").iter().filter_map(Value::as_str));
        if matches!(&*operation.method, "GET" | "HEAD") {
            builder.route.also_post = operation.method == "GET" && consumes.contains(&FORM);
        } else if let Some(body) = operation.whole.get("requestBody") {
            builder.request_body(document.follow(body)?)?;
        } else if let Some(body) = those_in("body").next() {
            builder.choose_format(if consumes.is_empty() {
                &["application/json"]
            } else {
                &consumes
            })?;
            builder.body(body.get("schema"), is_set(body, "required"), None)?;
        } else if those_in("formData").next().is_some() {
            builder.choose_format(if consumes.is_empty() { &[FORM] } else { &consumes })?;
            those_in("formData").try_for_each(|parameter| builder.form_parameter(parameter))?;
        }
        those_in("query").for_each(|parameter| builder.query(parameter));
        those_in("header").for_each(|parameter| builder.header(parameter));
        for name in
            operation.path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
        {
            builder.path(name, those_in("path").find(|one| text(one, "name") == Some(name)));
        }
        if names_a_method(operation.path) {
            builder.take_any_spelling();
        }
        Ok(builder.finish())
    }
}

impl<'d> Builder<'_, 'd> {
    fn request_body(&mut self, body: &'d Value<'d>) -> Result<(), String> {
        let content = Vec::from_iter(members(body, "content"));
        if content.is_empty() {
            return Ok(());
        }
        self.choose_format(&Vec::from_iter(content.iter().map(|(media_type, _)| *media_type)))?;
        let chosen =
            content.iter().find(|(media_type, _)| format_of(media_type) == self.route.body);
        let part = |key| chosen.and_then(|(_, media)| media.get(key));
        self.body(part("schema"), is_set(body, "required"), part("encoding"))
    }

    fn choose_format(&mut self, media_types: &[&str]) -> Result<(), String> {
        let has = |format| media_types.iter().any(|media_type| format_of(media_type) == format);
        match (has(BodyFormat::Json), has(BodyFormat::Form)) {
            (false, false) => {
                return Err(format!(
                    "its body is {}, not JSON or a form",
                    media_types.join(" or ")
                ));
            }
            (false, true) => self.route.body = BodyFormat::Form,
            (true, false) => self.route.body = BodyFormat::Json,
            (true, true) => {
                self.route.body = BodyFormat::Form;
                self.route.also = BodyFormat::Json;
            }
        }
        Ok(())
    }

    fn body(
        &mut self,
        schema: Option<&'d Value<'d>>,
        required: bool,
        encoding: Option<&'d Value<'d>>,
    ) -> Result<(), String> {
        let mut shape = schema.map(|schema| self.shape(schema)).unwrap_or_default();
        // Where a body may be an object or something else, SDKs send the object.
        if let Kind::Either(choices) = &mut shape.kind
            && let Some(object) = choices.remove("object")
        {
            shape = object;
        }
        let is_form = self.route.body == BodyFormat::Form;
        match shape.kind {
            Kind::Object(members, closed) if closed || is_form || !members.is_empty() => {
                for (name, mut member) in members {
                    if is_form {
                        let written = encoding.and_then(|all| all.get(&name));
                        member.shape =
                            self.in_form(&name, member.shape, written.unwrap_or(&Value::Null));
                    }
                    member.required &= required || is_form;
                    self.fields.insert(name, member);
                }
            }
            _ if is_form => return Err("its form has no named fields".into()),
            _ => {
                self.route.whole_body = Some("body".into());
                self.fields.insert("body".into(), Member { shape, required });
            }
        }
        Ok(())
    }

    fn form_parameter(&mut self, parameter: &'d Value<'d>) -> Result<(), String> {
        let (name, mut member) = self.member(parameter);
        if text(parameter, "type") == Some("file") {
            return Err("it uploads a file".into());
        }
        member.shape = self.in_form(name, member.shape, parameter);
        self.fields.insert(name.into(), member);
        Ok(())
    }

    fn query(&mut self, parameter: &'d Value<'d>) {
        let (written, Member { mut shape, required }) = self.member(parameter);
        // The gate reads `ids[]` as a list and `page[size]` as a member.
        let mut steps = written.split('[').map(|step| step.trim_end_matches(']'));
        let name = steps.next().unwrap_or_default();
        if name == written {
            shape = self.in_form(name, shape, parameter);
        }
        for step in steps.rev() {
            shape = match shape.kind {
                Kind::List(_) if step.is_empty() => shape,
                _ if step.is_empty() => Shape::of(Kind::List(Box::new(shape))),
                _ => Shape::of(Kind::Object(
                    [(step.into(), Member { shape, required })].into(),
                    true,
                )),
            };
        }
        let is_listed = self.route.query.iter().any(|listed| listed == name);
        match self.fields.get_mut(name) {
            Some(known) if is_listed => known.shape = std::mem::take(&mut known.shape).and(shape),
            Some(_) => {
                self.notes.push(format!("`{name}` in the query, since the body has that name too"))
            }
            None => {
                self.route.query.push(name.into());
                self.fields.insert(name.into(), Member { shape, required });
            }
        }
    }

    fn header(&mut self, parameter: &'d Value<'d>) {
        let (header, Member { shape, required }) = self.member(parameter);
        let name = header.to_snake_case();
        if mentions(&name, "idempotency").is_some() {
            self.idempotency_header = Some(header.into());
        } else if !GATES_HEADERS.split(' ').any(|own| own == name) {
            let name = self.free_name(&name, "header");
            self.route.headers.insert(name.clone(), header.into());
            self.fields.insert(name, Member { shape: single(shape), required });
        }
    }

    fn path(&mut self, written: &str, parameter: Option<&'d Value<'d>>) {
        let shape = parameter.map(|parameter| self.member(parameter).1.shape).unwrap_or_default();
        let name = self.free_name(written, "path");
        self.route.path =
            self.route.path.replace(&format!("{{{written}}}"), &format!("{{{name}}}"));
        if parameter.is_some_and(|one| is_set(one, "x-multi-segment"))
            && self.route.slashes.is_empty()
        {
            self.route.slashes.push(name.clone());
        }
        self.fields.insert(name, Member { shape: single(shape), required: true });
    }

    fn free_name(&self, name: &str, place: &str) -> String {
        let mut name = name.to_owned();
        while self.fields.contains_key(&name) {
            name = format!("{place}_{name}");
        }
        name
    }

    /// Swagger writes a parameter's schema into the parameter itself.
    fn member(&self, parameter: &'d Value<'d>) -> (&'d str, Member) {
        let in_content = members(parameter, "content").find_map(|(_, media)| media.get("schema"));
        let mut shape = self.shape(parameter.get("schema").or(in_content).unwrap_or(parameter));
        if let Some(description) = text(parameter, "description") {
            shape.description = description.into();
        }
        let name = text(parameter, "name").unwrap_or_default();
        (name, Member { shape, required: is_set(parameter, "required") })
    }

    fn shape(&self, schema: &'d Value<'d>) -> Shape {
        schema::read_in_api(self.document.root, schema)
    }

    /// Notes how a form or a query writes the field. `written` is its parameter or its encoding.
    fn in_form(&mut self, name: &str, shape: Shape, written: &'d Value<'d>) -> Shape {
        let is_swagger = written.get("type").is_some();
        let is_json_text = matches!(shape.kind, Kind::Text) && says_json(&shape.description);
        if is_json_text
            || written.get("content").is_some()
            || text(written, "contentType") == Some("application/json")
        {
            self.route.as_json.push(name.into());
            let wide = Shape {
                description: shape.description.clone(),
                ..Shape::wide("it is JSON inside a text")
            };
            return if is_json_text { wide } else { shape };
        }
        // A time such as 1700000000.000100 is a message's id, and must keep its zeros.
        if matches!(shape.kind, Kind::Number)
            && mentions(&name.to_snake_case(), "ts timestamp latest oldest").is_some()
        {
            return Shape { description: shape.description, ..Shape::of(Kind::Text) };
        }
        let shape = untyped(shape);
        let is_flat = matches!(&shape.kind, Kind::List(items) if is_single(items));
        let by_commas = match is_swagger {
            true => text(written, "collectionFormat") != Some("multi"),
            false => written.get("explode") == Some(&Value::Bool(false)),
        };
        if is_flat && text(written, "style") != Some("deepObject") {
            let lists = if by_commas { &mut self.route.commas } else { &mut self.route.repeated };
            lists.push(name.into());
        }
        shape
    }

    /// Slack's SDKs send each call as a POST, as a form or as JSON, and may write `true` as `1`.
    fn take_any_spelling(&mut self) {
        self.route.also_post = self.route.method == "GET";
        if self.route.body == BodyFormat::Form {
            self.route.also = BodyFormat::Json;
        }
        for field in self.fields.values_mut() {
            if matches!(field.shape.kind, Kind::Boolean) {
                field.shape = std::mem::take(&mut field.shape).or(Shape::of(Kind::Text));
            }
        }
    }

    fn finish(mut self) -> Request {
        // A parameter that lost its name to another may have left its mark in these.
        let is_flat = |name: &String| {
            self.fields.get(name).is_some_and(
                |field| matches!(&field.shape.kind, Kind::List(items) if is_single(items)),
            )
        };
        self.route.repeated.retain(is_flat);
        self.route.commas.retain(is_flat);
        let arguments = Shape { notes: self.notes, ..Shape::of(Kind::Object(self.fields, true)) };
        Request { route: self.route, arguments, idempotency_header: self.idempotency_header }
    }
}

/// A path such as `/chat.postMessage`.
fn names_a_method(path: &str) -> bool {
    let name = path.trim_start_matches('/');
    name.contains('.') && !name.contains(['/', '{'])
}

/// A form has only text, so there a choice of text and other single values is any text.
fn untyped(mut shape: Shape) -> Shape {
    shape.kind = match shape.kind {
        Kind::List(items) => Kind::List(Box::new(untyped(*items))),
        Kind::Map(values) => Kind::Map(Box::new(untyped(*values))),
        Kind::Object(members, closed) => {
            let each = |(name, Member { shape, required })| {
                (name, Member { shape: untyped(shape), required })
            };
            Kind::Object(members.into_iter().map(each).collect(), closed)
        }
        Kind::Either(mut choices) => {
            if [choices.remove("number"), choices.remove("boolean")].iter().any(Option::is_some) {
                choices.insert("string", Shape::of(Kind::Text));
            }
            if choices.keys().all(|kind| *kind == "string") {
                return Shape { description: shape.description, ..Shape::of(Kind::Text) };
            }
            Kind::Either(
                choices.into_iter().map(|(kind, choice)| (kind, untyped(choice))).collect(),
            )
        }
        kind => kind,
    };
    shape
}

/// A path's or a header's value.
fn single(shape: Shape) -> Shape {
    match is_single(&shape) {
        true => Shape { nullable: false, ..shape },
        false => Shape { description: shape.description, ..Shape::of(Kind::Text) },
    }
}

fn is_single(shape: &Shape) -> bool {
    matches!(shape.kind, Kind::Text | Kind::Integer | Kind::Number | Kind::Boolean)
}

fn says_json(description: &str) -> bool {
    let phrases = "json_based json_encoded json_array json_object json_string json_map";
    mentions(&format!("{description:.80}").to_snake_case(), phrases).is_some()
}

fn format_of(media_type: &str) -> BodyFormat {
    match media_type.split(';').next().unwrap_or_default().trim() {
        FORM => BodyFormat::Form,
        "application/json" | "*/*" => BodyFormat::Json,
        other if other.ends_with("+json") => BodyFormat::Json,
        _ => BodyFormat::None,
    }
}
