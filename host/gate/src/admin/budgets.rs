//! Reading budgets, and changing them by hand.

use oncegate_core::{Budget, Debit, Decimal, Event, IntentId, Time};
use oncegate_ledger::Counter;

use crate::base::{Error, Result};
use crate::gate::Admin;
use crate::keys::secret::{EVERYONE, VALUE};
use crate::model::BudgetOwner;
use crate::model::checks::{check_name, checked_reason};
use crate::model::view::{Balance, Intent};

/// As for the amounts of a module.
const AMOUNT_LIMIT: u64 = 1 << 53;
const SCALE_MAX: u32 = 12;

impl Admin {
    /// Up to `limit` balances past the cursor `after`, for each owner that has ever been charged.
    pub fn balances(&self, after: Option<&str>, limit: usize) -> Result<Vec<Balance>> {
        let after = hex::decode(after.unwrap_or_default())
            .map_err(|_| Error::Invalid("this is not the cursor of a balance".into()))?;
        let (policy, now) = (self.active_policy()?, self.now());
        let budgets = &policy.manifest.budgets;
        let declared = |counter: &Counter| budgets.contains_key(&counter.budget);
        let counters = self.shared.ledger.read(|txn| txn.counters(&after, limit, declared))?;
        let balances = counters
            .into_iter()
            .take(limit)
            .filter_map(|(_, counter)| Some(balance(budgets.get(&counter.budget)?, counter, now)));
        Ok(balances.collect())
    }

    /// Gives one owner `amount` more of a budget for so many seconds. The amount is such as `50 EUR`, or a
    /// bare number where the budget has one unit.
    pub fn raise_budget(
        &self,
        name: &str,
        owner: &BudgetOwner,
        amount: &str,
        seconds: u32,
        reason: Option<&str>,
    ) -> Result<Balance> {
        let policy = self.active_policy()?;
        let budget = policy.manifest.budgets.get(name).ok_or_else(|| {
            Error::NotFound(format!("the active policy has no budget `{name:.64}`"))
        })?;
        let (amount, unit) = read_amount(amount)?;
        let unit = unit_of(budget, unit)?;
        if amount.is_zero() || seconds == 0 {
            return Err(Error::Invalid(
                "a raise has an amount above zero, and lasts at least a second".into(),
            ));
        }
        let mut record = self.own_record(Event::BudgetRaise);
        let (kind, who) = match owner {
            BudgetOwner::User(user) => {
                record.personal.acting_on_behalf_of = Some(user.clone());
                ("user", &**user)
            }
            BudgetOwner::Agent(agent) => ("agent", &**agent),
            BudgetOwner::Value(value) => (VALUE, &**value),
            BudgetOwner::Everyone => (EVERYONE, ""),
        };
        if kind != EVERYONE {
            check_name(kind, who).map_err(Error::Invalid)?;
        }
        (record.scope, record.personal.subject) = (Some(kind.into()), Some(who.into()));
        record.personal.note = checked_reason(reason)?;
        let debit = Debit {
            budget: name.into(),
            owner: self.shared.secret.key_of_owner(kind, who),
            amount,
            unit,
        };
        let (now, words) = (record.ts, format!("{kind} {who}"));
        let counter = self.ledger().commit(move |txn| {
            txn.raise(&debit, Some(words.trim_end()), now.plus_seconds(seconds), record.clone())
        })?;
        Ok(balance(budget, counter, now))
    }

    /// Makes `amount` what a spent intent is charged: on `budget`, or else on each of its budgets in that
    /// unit. It counts from when the intent was spent.
    pub fn correct_charge(
        &self,
        id: IntentId,
        budget: Option<&str>,
        amount: &str,
        reason: Option<&str>,
    ) -> Result<Intent> {
        let ((amount, unit), budget) = (read_amount(amount)?, budget.map(String::from));
        let mut record = self.own_record(Event::BudgetCorrect);
        record.personal.note = checked_reason(reason)?;
        let chosen = move |debit: &Debit| {
            budget.as_ref().is_none_or(|name| *name == debit.budget)
                && unit.as_ref().is_none_or(|unit| unit.eq_ignore_ascii_case(&debit.unit))
        };
        Ok(self
            .ledger()
            .commit(move |txn| txn.correct(id, amount, &chosen, record.clone()))?
            .into())
    }
}

fn balance(budget: &Budget, counter: Counter, now: Time) -> Balance {
    let declared = budget.limits.get(&counter.unit).copied();
    let limit = declared.unwrap_or(counter.limit);
    let scaled = |mut amount: Decimal| {
        amount.rescale(amount.scale().max(limit.scale()));
        amount
    };
    let spent = counter.spent_since(budget.window.start(now).unwrap_or_default());
    let (raised, raised_until) = counter.raised(now);
    let room = limit.saturating_add(raised);
    Balance {
        remaining: scaled(if spent < room { room - spent } else { Decimal::ZERO }),
        spent: scaled(spent),
        raised: scaled(raised),
        raised_until,
        limit,
        limit_is_last_applied: declared.is_none(),
        window: budget.window.clone(),
        cursor: hex::encode(counter.cursor()),
        budget: counter.budget,
        owner: counter.owner,
        owner_key: counter.owner_key,
        unit: counter.unit,
    }
}

fn read_amount(text: &str) -> Result<(Decimal, Option<String>)> {
    let (number, unit) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
    let is_plain = number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let amount = Decimal::from_str_exact(number)
        .ok()
        .filter(|amount| is_plain && amount.scale() <= SCALE_MAX && *amount < AMOUNT_LIMIT.into());
    let amount = amount.ok_or_else(|| {
        Error::Invalid(
            "an amount is such as `50.00 EUR` or `5`, with no sign and no separator".into(),
        )
    })?;
    Ok((amount, Some(unit.trim().to_owned()).filter(|unit| !unit.is_empty())))
}

fn unit_of(budget: &Budget, given: Option<String>) -> Result<String> {
    let units = Vec::from_iter(budget.limits.keys().map(String::as_str));
    let unit = match (&given, &units[..]) {
        (None, [only]) => Some(only.to_string()),
        // Its limit depends on the call. Only currencies are in upper case.
        (Some(unit), []) => {
            Some(if unit.len() == 3 { unit.to_ascii_uppercase() } else { unit.clone() })
        }
        (Some(unit), _) => {
            units.iter().find(|own| own.eq_ignore_ascii_case(unit)).map(ToString::to_string)
        }
        (None, _) => None,
    };
    let example =
        if units.is_empty() { "a currency or `calls`".into() } else { units.join(" or ") };
    let unit = unit.ok_or_else(|| {
        Error::Invalid(format!("give the amount with this budget's unit, which is {example}"))
    })?;
    check_name("unit", &unit).map_err(Error::Invalid).map(|()| unit)
}
