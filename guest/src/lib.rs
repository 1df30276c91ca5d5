//! The SDK for Oncegate policy modules.
//!
//! Implement [`Policy`] and name your type in [`export!`]. [`field`] has the built-in field types,
//! and [`money`] exact amounts. All of it also runs natively, so plain unit tests work.
//!
//! To add a rule to the built-in TOML instead of replacing it, see the `oncegate-rules` crate.

#[cfg(target_arch = "wasm32")]
mod allocator;
mod conditions;
mod decimal;
pub mod field;
pub mod guard;
mod module;
pub mod money;
mod route;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use conditions::{ApprovalRule, Check, Conditions, TaskRule};
pub use contract::{
    Action, Amount, Budget, Call, Charge, Context, Diagnostic, Extra, Fact, GrantOffer, Label,
    Manifest, Need, Overrun, Owner, Quorum, Refusal, Risk, Source, Sum, Terms, Tool, ValueAsk,
    Verdict, Window,
};
pub use decimal::Decimal;
#[doc(hidden)]
pub use module::{Module, bindings};
pub use oncegate_json::{Object, Value};
pub use route::{BodyFormat, Route};

use bindings::exports::oncegate::policy::guest as contract;

/// The host's own limit on nesting is a setting below this one, which only protects the stack.
pub const DEPTH_MAX: usize = 256;
/// The extra by which the gate says that guards will judge a call, and what they read of it.
const TYPED: &str = "typed";

/// One call, as a policy judges it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Request<'r> {
    /// The tool, the caller and the time.
    pub call: &'r Call,
    /// The call's task and target.
    pub context: &'r Context,
    /// Its canonical arguments.
    pub arguments: &'r Object<'r>,
}

impl<'r> Request<'r> {
    /// `call`, whose canonical `arguments` have been parsed.
    pub fn new(call: &'r Call, context: &'r Context, arguments: &'r Object<'r>) -> Self {
        Self { call, context, arguments }
    }

    /// Whether the gate will show the call to guards once the policy has given its terms.
    pub fn is_guarded(&self) -> bool {
        self.context.extras.iter().any(|extra| extra.name == TYPED)
    }
}

/// What a policy tells the gate about a call that it does not refuse.
#[derive(Debug)]
#[non_exhaustive]
pub struct Decided {
    /// The canonical arguments.
    pub arguments: String,
    /// The risk, the charges and the module's own reason to ask.
    pub terms: Terms,
    /// The values that ask, and what the gate looks up in the call's task.
    pub conditions: Conditions,
}

/// A policy module. The contract's documentation in `policy.wit` says what the host does with each
/// answer.
pub trait Policy {
    /// What a decision needs to know about one tool.
    type Rule: Serialize + DeserializeOwned;

    /// Reads the configuration. Make each tool with [`Tool::new`].
    fn load(config: &str) -> Result<Manifest, Vec<Diagnostic>>;

    /// Whether objects inside the arguments come with their members in the order that was sent.
    /// [`Policy::canonicalize`] must then sort each one whose order means nothing.
    fn keeps_order(_rule: &Self::Rule) -> bool {
        false
    }

    /// Rewrites `arguments` to their one spelling. Limits belong in [`Policy::evaluate`].
    fn canonicalize(rule: &Self::Rule, arguments: &mut Object<'_>) -> Result<(), Refusal>;

    /// Refuses a call or states its terms. It adds to `conditions` the values that need a person, and
    /// what the host is to hold against the call's task.
    fn evaluate(
        rule: &Self::Rule,
        request: Request<'_>,
        conditions: &mut Conditions,
    ) -> Result<Terms, Refusal>;

    /// The marks that the tool may set, what its result vouches for, and its targets.
    fn task_rule(_rule: &Self::Rule) -> TaskRule {
        TaskRule::default()
    }

    /// The tool's usual quorum, and the grant that it offers.
    fn approval_rule(_rule: &Self::Rule) -> ApprovalRule {
        ApprovalRule::default()
    }

    /// How to show canonical `arguments`, whose secrets are masked, to an approver.
    fn describe(_rule: &Self::Rule, _arguments: &Object<'_>) -> Vec<Label> {
        Vec::new()
    }

    /// The facts in a call's result. Their kinds must be in [`Policy::task_rule`].
    fn vouch(_rule: &Self::Rule, _call: &Call, _result: &Value<'_>) -> Vec<Fact> {
        Vec::new()
    }

    /// For `check --explain`: says where in `config` each of a call's `checks` stands, and adds more.
    fn explain(_config: &str, _call: &Call, _checks: &mut Vec<Check>) {}

    /// Where the tool stands in the HTTP APIs that its [`TaskRule::targets`] name.
    fn route(_rule: &Self::Rule) -> Option<&Route> {
        None
    }

    /// The tool's fields. Without them, no layer's rule can read its arguments, amounts or destinations.
    fn fields(_rule: &Self::Rule) -> Option<&field::Fields> {
        None
    }

    /// Whether `config` has rules, for which the gate then calls the next two.
    fn has_rules(_config: &str) -> bool {
        false
    }

    /// [`Guard::load`](guard::Guard::load), for a policy that has rules too.
    fn load_rules(
        _config: &str,
        _tools: &[guard::Tool],
        _is_whole: bool,
    ) -> Result<guard::Loaded, Vec<Diagnostic>> {
        Ok(guard::Loaded { rules: Vec::new(), watches: Vec::new(), budgets: Vec::new() })
    }

    /// [`Guard::judge`](guard::Guard::judge), for such a policy.
    fn judge(_program: &[u8], _call: &guard::Call) -> Vec<guard::Finding> {
        Vec::new()
    }

    /// Decides a call natively, for unit tests, by the same code that the gate runs. Permissions,
    /// tasks, approvals, budgets and guards are the host's work, which fixtures test.
    ///
    /// # Panics
    ///
    /// If `config` does not load.
    fn decide(config: &str, call: &Call, context: &Context) -> Result<Decided, Refusal>
    where
        Self: Sized,
    {
        module::decide::<Self>(config, call, context)
    }
}

/// Makes a type that implements [`Policy`] the module's export.
#[macro_export]
macro_rules! export {
    ($policy:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            type Exported = $crate::Module<$policy>;
    $crate::bindings::export_policy!(Exported with_types_in $crate::bindings);
    $crate::guard::bindings::export_rules!(Exported with_types_in $crate::guard::bindings);
        };
    };
}

/// A tool's rule or a guard's program, as the bytes that the gate keeps for decisions.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, Diagnostic> {
    postcard::to_allocvec(value)
        .map_err(|error| Diagnostic::new(format!("cannot encode a rule: {error}")))
}

/// What [`encode`] was given.
///
/// # Panics
///
/// If that was of another type. The call then ends in `POLICY_FAULT`.
#[expect(clippy::expect_used, reason = "a bug in the module, which must refuse the call")]
pub fn decode<'b, T: serde::Deserialize<'b>>(bytes: &'b [u8]) -> T {
    postcard::from_bytes(bytes).expect("a rule is decoded as the type that was encoded")
}

/// Drops `value`, except in a module, whose whole memory is wiped after the decision anyway.
#[doc(hidden)]
pub fn discard<T>(value: T) {
    if cfg!(target_arch = "wasm32") {
        std::mem::forget(value);
    }
}

impl Tool {
    /// A tool that is not wide and has no secrets, whose decisions will get `rule`.
    pub fn new(
        name: &str,
        action: Action,
        resource: &str,
        risk: Risk,
        rule: &impl Serialize,
    ) -> Result<Self, Diagnostic> {
        let rule = encode(rule)?;
        let (name, resource) = (name.into(), resource.into());
        let secrets = Vec::new();
        Ok(Self {
            name,
            action,
            resource,
            risk,
            wide: false,
            secrets,
            definition_digest: None,
            rule,
        })
    }
}

impl Call {
    /// A call by `user` through `agent` at the Unix epoch, for unit tests.
    pub fn new(tool: &str, arguments: &str) -> Self {
        Self {
            tool: tool.into(),
            arguments: arguments.into(),
            user: "user".into(),
            agent: "agent".into(),
            permissions: Vec::new(),
            attributes: Vec::new(),
            now_seconds: 0,
        }
    }

    /// The attribute `name`, which a credential or a trusted caller stated.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

impl Default for Context {
    /// In no task, and with no target.
    fn default() -> Self {
        Self { target: None, task: None, extras: Vec::new() }
    }
}

impl Terms {
    /// Terms with no charges, where any one approver will do.
    pub fn new(risk: Risk, summary: impl Into<String>) -> Self {
        Self {
            risk,
            summary: summary.into(),
            ask: None,
            quorum: Quorum::default(),
            charges: vec![],
        }
    }

    /// Makes the call need a person, and raises its risk to `high`. Each reason is kept, and no grant
    /// covers one.
    pub fn ask(&mut self, reason: impl Into<String>) {
        self.risk = self.risk.max(Risk::High);
        let reason = reason.into();
        self.ask = Some(match self.ask.take() {
            Some(earlier) => format!("{earlier}; {reason}"),
            None => reason,
        });
    }
}

impl Default for Quorum {
    fn default() -> Self {
        Self { count: 1, groups: Vec::new(), user_counts: true }
    }
}

impl Refusal {
    /// A refusal with a code such as `VALUE_NOT_ALLOWED`, or one of the module's own.
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), field: None }
    }

    /// Names the argument at fault.
    #[must_use]
    pub fn field(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }
}

impl Diagnostic {
    /// A problem with no place in the configuration yet.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None, bytes: None }
    }

    /// Points at these bytes of the configuration.
    #[must_use]
    pub fn at(self, bytes: std::ops::Range<usize>) -> Self {
        let bytes = u32::try_from(bytes.start).ok().zip(u32::try_from(bytes.end).ok());
        Self { bytes, ..self }
    }

    /// Says what to try.
    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

/// The candidate that `name` is most likely a typo of.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.chars().take(64).collect::<String>().to_lowercase();
    let scored =
        candidates.into_iter().map(|c| (strsim::jaro_winkler(&name, &c.to_lowercase()), c));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, c)| c)
}
