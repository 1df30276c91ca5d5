//! Connects a [`Policy`] to the WIT contract.

use std::marker::PhantomData;

use crate::contract::{self, Guest};
use crate::{
    ApprovalRule, Call, Check, Conditions, Context, DEPTH_MAX, Decided, Diagnostic, Extra, Fact,
    Label, Object, Policy, Refusal, Request, TYPED, TaskRule, Terms, Value, Verdict, guard,
};

#[allow(missing_docs, unsafe_code, clippy::all, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({
        pub_export_macro: true,
        export_macro_name: "export_policy",
        additional_derives: [PartialEq, Eq, serde::Serialize, serde::Deserialize],
    });
}

/// The contract's exports for the policy `P`.
pub struct Module<P>(PhantomData<P>);

impl<P: Policy> Guest for Module<P> {
    fn load(config: String) -> Result<contract::Loaded, Vec<Diagnostic>> {
        keep_panic_message();
        let manifest = P::load(&config)?;
        let mut task_rules = Vec::new();
        let mut approval_rules = Vec::new();
        let mut extras = Vec::new();
        if !P::has_rules(&config) {
            extras.push(Extra { name: "no-rules".into(), value: String::new(), required: false });
        }
        for tool in &manifest.tools {
            let whole = decode::<P>(&tool.rule);
            let ApprovalRule { quorum, grant, grant_is_lasting, waits } = P::approval_rule(&whole);
            let extra = |name: &str, required| Extra {
                name: name.into(),
                value: tool.name.clone(),
                required,
            };
            extras.extend(P::route(&whole).map(|route| route.to_extra(&tool.name)));
            if let Some(fields) = P::fields(&whole) {
                let value = format!("{}\n{}", tool.name, fields.described().to_text());
                extras.push(Extra { name: "fields".into(), value, required: false });
            }
            if grant_is_lasting {
                extras.push(extra("lasting-grant", false));
            }
            // A gate that took `url.host` for a field's name would let a grant cover any URL.
            if grant.iter().flat_map(|grant| &grant.same).any(|name| name.ends_with(".host")) {
                extras.push(extra("grant-by-host", true));
            }
            if quorum.is_some() || grant.is_some() || waits.is_some() {
                approval_rules.push(contract::ApprovalRule {
                    tool: tool.name.clone(),
                    quorum,
                    grant,
                    waits,
                });
            }
            let rule = P::task_rule(&whole);
            if rule != TaskRule::default() {
                let TaskRule { marks, vouches, targets } = rule;
                task_rules.push(contract::TaskRule {
                    tool: tool.name.clone(),
                    marks,
                    vouches,
                    targets,
                });
            }
        }
        Ok(contract::Loaded { manifest, task_rules, approval_rules, extras })
    }

    fn canonicalize(rule: Vec<u8>, arguments: String) -> Result<String, Refusal> {
        Ok(Value::Object(canonical::<P>(&decode::<P>(&rule), &arguments)?).to_text())
    }

    fn decide(rule: Vec<u8>, call: Call, context: Context) -> Result<contract::Decision, Refusal> {
        if let Some(extra) = context.extras.iter().find(|extra| extra.required) {
            let message =
                format!("the gate requires `{}`, which this module does not know", extra.name);
            return Err(Refusal::new("UNKNOWN_EXTRA", message));
        }
        let mut conditions = Conditions::default();
        let (arguments, evaluated) = evaluate::<P>(&rule, call, &context, &mut conditions)?;
        Ok(contract::Decision { arguments, outcome: conditions.into_outcome(evaluated) })
    }

    fn vouch(rule: Vec<u8>, call: Call, output: String) -> Vec<Fact> {
        let result = oncegate_json::parse(&output, DEPTH_MAX);
        result.map(|result| P::vouch(&decode::<P>(&rule), &call, &result)).unwrap_or_default()
    }

    fn explain(
        config: String,
        rule: Vec<u8>,
        call: Call,
        context: Context,
    ) -> Vec<contract::Check> {
        let mut conditions = Conditions::explaining();
        let mut checks = match evaluate::<P>(&rule, call.clone(), &context, &mut conditions) {
            Ok(_) => conditions.into_checks(),
            Err(refusal) => vec![Check::new("type", refusal.field, Verdict::Refuses)],
        };
        P::explain(&config, &call, &mut checks);
        let converted = checks.into_iter().map(|Check { rule, field, verdict, bytes }| {
            let bytes = bytes.and_then(|bytes| Diagnostic::new("").at(bytes).bytes);
            contract::Check { rule, field, verdict, bytes }
        });
        converted.collect()
    }

    fn describe(rule: Vec<u8>, arguments: String) -> Vec<Label> {
        let rule = decode::<P>(&rule);
        let arguments = parse_arguments::<P>(&rule, &arguments);
        arguments.map(|arguments| P::describe(&rule, &arguments)).unwrap_or_default()
    }
}

impl<P: Policy> guard::Guard for Module<P> {
    fn load(
        config: String,
        tools: Vec<guard::Tool>,
        is_whole: bool,
    ) -> Result<guard::Loaded, Vec<guard::Diagnostic>> {
        keep_panic_message();
        let loaded = P::load_rules(&config, &tools, is_whole);
        loaded.map_err(|errors| errors.into_iter().map(Into::into).collect())
    }

    fn judge(program: Vec<u8>, call: guard::Call) -> Vec<guard::Finding> {
        P::judge(&program, &call)
    }
}

/// The canonical text, and what the policy makes of it.
fn evaluate<P: Policy>(
    rule: &[u8],
    mut call: Call,
    context: &Context,
    conditions: &mut Conditions,
) -> Result<(String, Result<Terms, Refusal>), Refusal> {
    let (rule, sent) = (decode::<P>(rule), std::mem::take(&mut call.arguments));
    let value = Value::Object(canonical::<P>(&rule, &sent)?);
    call.arguments = value.to_text();
    let nothing = Object::default();
    let arguments = value.as_object().unwrap_or(&nothing);
    let mut evaluated = P::evaluate(&rule, Request { call: &call, context, arguments }, conditions);
    if let Ok(terms) = &mut evaluated {
        conditions.ask_if_overflowed(terms);
        if let Some(reads) = context.extras.iter().find(|extra| extra.name == TYPED)
            && let Ok(Value::List(reads)) = oncegate_json::parse(&reads.value, 1)
        {
            conditions.typed = P::fields(&rule).map(|fields| fields.typed(arguments, &reads));
        }
    }
    crate::discard(rule);
    Ok((call.arguments, evaluated))
}

fn canonical<'t, P: Policy>(rule: &P::Rule, text: &'t str) -> Result<Object<'t>, Refusal> {
    let mut arguments = parse_arguments::<P>(rule, text)?;
    P::canonicalize(rule, &mut arguments)?;
    Ok(arguments)
}

#[expect(clippy::expect_used, reason = "only unit tests call this")]
pub(crate) fn decide<P: Policy>(
    config: &str,
    call: &Call,
    context: &Context,
) -> Result<Decided, Refusal> {
    let tools = P::load(config).expect("the configuration loads").tools;
    let tool = tools.into_iter().find(|tool| tool.name == call.tool);
    let rule = tool.ok_or_else(|| Refusal::new("TOOL_NOT_ALLOWED", "undeclared tool"))?.rule;
    let mut conditions = Conditions::default();
    let mut context = context.clone();
    context.extras.push(Extra { name: TYPED.into(), value: "[]".into(), required: false });
    let (arguments, terms) = evaluate::<P>(&rule, call.clone(), &context, &mut conditions)?;
    Ok(Decided { arguments, terms: terms?, conditions })
}

fn decode<P: Policy>(rule: &[u8]) -> P::Rule {
    keep_panic_message();
    crate::decode(rule)
}

fn parse_arguments<'t, P: Policy>(rule: &P::Rule, text: &'t str) -> Result<Object<'t>, Refusal> {
    let parse =
        if P::keeps_order(rule) { oncegate_json::parse_in_order } else { oncegate_json::parse };
    let invalid = |message: String| Refusal::new("INVALID_ARGUMENTS", message);
    match parse(text, DEPTH_MAX).map_err(|error| invalid(error.to_string()))? {
        Value::Object(mut members) => {
            members.sort();
            Ok(members)
        }
        other => Err(invalid(format!("the arguments are {}, not an object", other.kind()))),
    }
}

/// A trapped instance cannot be called again and has no output, so the message is left in memory
/// between two markers, where `oncegate policy test` looks for it.
fn keep_panic_message() {
    if cfg!(target_arch = "wasm32") {
        std::panic::set_hook(Box::new(|panic| {
            // Built at run time, so that the module's own data does not hold the marker.
            let marker = std::hint::black_box("\0oncegate panic\0").to_ascii_uppercase();
            std::hint::black_box(format!("{marker}{panic}\0").leak());
        }));
    }
}
