//! All that a decision knows of the `[rules]` about one tool, and what it makes of a call.

use std::collections::BTreeMap;
use std::rc::Rc;

use oncegate_guest::guard::{Call, Charge, Finding, Outcome, Quorum};
use oncegate_guest::{Amount, Conditions, Context, DEPTH_MAX, Object, Request, Value as Json};
use serde::{Deserialize, Serialize};

use crate::rule::{BudgetRule, amount_as_written};
use crate::when::{Money, Node, Scope, Type, Value, Variable};

#[derive(Serialize, Deserialize)]
pub(crate) struct Program<'p> {
    pub(crate) action: &'p str,
    pub(crate) resource: &'p str,
    pub(crate) time_zone: &'p str,
    /// The type of `args`, with only the fields that are read.
    pub(crate) arguments: Type,
    pub(crate) rules: Vec<Compiled<'p>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Compiled<'p> {
    pub(crate) name: &'p str,
    pub(crate) when: Option<Node>,
    pub(crate) reason: &'p str,
    pub(crate) then: Option<Then>,
    pub(crate) budgets: Vec<BudgetRule>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Then {
    Refuse,
    Ask(Option<Quorum>),
}

/// The parts of a call's `typed`.
struct Typed {
    arguments: Value,
    amounts: Value,
    destinations: Value,
}

impl Program<'_> {
    /// INVARIANT: a rule that cannot be evaluated refuses the call.
    pub(crate) fn judge(&self, call: &Call) -> Vec<Finding> {
        let typed = Typed::read(&call.typed, &self.arguments);
        let variable = |variable| self.value_of(variable, call, typed.as_ref()?);
        let mut scope = Scope::new(&variable, self.time_zone);
        let mut findings = Vec::new();
        for rule in &self.rules {
            let finding = |reason, outcome| Finding { rule: rule.name.into(), reason, outcome };
            let outcomes = match rule.when.as_ref().map_or(Ok(true), |when| scope.holds(when)) {
                Ok(false) => continue,
                Ok(true) => rule.outcomes(call, &variable),
                Err(cause) => Err(cause),
            };
            match outcomes {
                Ok(outcomes) => findings.extend(
                    outcomes.into_iter().map(|outcome| finding(rule.reason.into(), outcome)),
                ),
                Err(cause) => findings.push(finding(
                    format!("the rule `{}` cannot judge the call, since {cause}", rule.name),
                    Outcome::Refuse,
                )),
            }
        }
        findings
    }

    fn value_of(&self, variable: Variable, call: &Call, typed: &Typed) -> Result<Value, String> {
        Ok(match variable {
            Variable::Args => typed.arguments.clone(),
            Variable::Amounts => typed.amounts.clone(),
            Variable::Destinations => typed.destinations.clone(),
            Variable::Tool => Value::text(&call.tool),
            Variable::Action => Value::text(self.action),
            Variable::Resource => Value::text(self.resource),
            Variable::Target => Value::text(call.target.as_deref().unwrap_or_default()),
            Variable::User => Value::text(&call.user),
            Variable::Agent => Value::text(&call.agent),
            Variable::Now => Value::Timestamp(i128::from(call.now_seconds) * 1_000_000_000),
            Variable::Attributes => {
                let attributes =
                    call.attributes.iter().map(|(name, value)| (name.clone(), Value::text(value)));
                Value::Map(Rc::new(BTreeMap::from_iter(attributes)))
            }
        })
    }
}

impl Typed {
    fn read(text: &str, arguments: &Type) -> Result<Self, String> {
        let json =
            oncegate_json::parse(text, DEPTH_MAX).map_err(|_| "its values cannot be read")?;
        let part = |name, of: fn() -> Type| {
            json.get(name).map_or(Ok(Value::Null), |part| Value::from_json(part, &of()))
        };
        Ok(Self {
            arguments: Value::from_json(json.get("args").unwrap_or(&Json::Null), arguments)?,
            amounts: part("amounts", Type::of_amounts)?,
            destinations: part("destinations", Type::of_destinations)?,
        })
    }
}

impl Compiled<'_> {
    fn outcomes(
        &self,
        call: &Call,
        variable: &dyn Fn(Variable) -> Result<Value, String>,
    ) -> Result<Vec<Outcome>, String> {
        let mut outcomes = Vec::from_iter(self.then.iter().map(|then| match then {
            Then::Refuse => Outcome::Refuse,
            Then::Ask(quorum) => Outcome::Ask(quorum.clone()),
        }));
        for budget in &self.budgets {
            let costs = match budget.can_count(true) {
                true => vec![Amount::calls(1)],
                false => costs(&variable(Variable::Amounts)?)?,
            };
            outcomes.push(Outcome::Charge(charges(budget, &costs, call)?));
        }
        Ok(outcomes)
    }
}

fn costs(amounts: &Value) -> Result<Vec<Amount>, String> {
    let Value::List(amounts) = amounts else { return Err("its amounts are unknown".into()) };
    let cost = |amount: &Value| match amount {
        Value::Money(Money { amount: Some(number), currency: Some(unit) }) => {
            amount_as_written(&format!("{number} {unit}"))
        }
        _ => None,
    };
    let costs: Option<_> = amounts.iter().map(cost).collect();
    costs.ok_or_else(|| "an amount is absent or too large, and so fits no budget".into())
}

fn charges(budget: &BudgetRule, costs: &[Amount], call: &Call) -> Result<Vec<Charge>, String> {
    let mut caller = oncegate_guest::Call::new(&call.tool, "");
    caller.user.clone_from(&call.user);
    caller.agent.clone_from(&call.agent);
    caller.attributes.clone_from(&call.attributes);
    let context =
        Context { target: call.target.clone(), task: call.task.clone(), extras: Vec::new() };
    let arguments = Object::default();
    let request = Request::new(&caller, &context, &arguments);
    let counter =
        budget.counter(request, &mut Conditions::default()).map_err(|refusal| refusal.message)?;
    let charge = |cost: &Amount| {
        let charge = counter.charge(cost).map(Charge::from);
        charge.ok_or_else(|| format!("the budget `{}` has no limit in {}", budget.name, cost.unit))
    };
    costs.iter().map(charge).collect()
}
