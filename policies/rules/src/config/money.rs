//! The options of a money field.

use oncegate_guest::field::{Currency, Field, Kind, Money, Notation};
use oncegate_guest::money::{DECIMALS_MAX, Decimals, currency_code, unit_name};
use oncegate_guest::{Amount, Diagnostic};

use super::Definitions;
use super::reader::{Item, Read, Table};

const NOTATIONS: [(&str, Notation); 3] =
    [("string", Notation::String), ("number", Notation::Number), ("minor", Notation::Minor)];
/// Stripe or Adyen counts these in another minor unit than ISO 4217, at least for payouts.
const DISPUTED: [&str; 8] = ["CLP", "CVE", "HUF", "IDR", "ISK", "MGA", "TWD", "UGX"];

/// A budget's name, and the unit of one of its limits.
pub(super) type BudgetUnit = (String, String);

/// A money field, and what it means for the rest of the policy.
pub(super) struct MoneyField {
    pub(super) field: Field,
    /// The units outside ISO 4217 that its currency field must take.
    pub(super) other_units: Vec<String>,
    /// The budgets' limits that its `decimals` account for.
    pub(super) explained_limits: Vec<BudgetUnit>,
    pub(super) warnings: Vec<Diagnostic>,
    pub(super) flaws: Vec<Diagnostic>,
}

pub(super) fn read(
    table: &Table<'_>,
    budgets: Vec<String>,
    has_stated_cap: bool,
    definitions: &Definitions<'_>,
) -> Read<MoneyField> {
    let decimals = table.optional("decimals", decimals)?.unwrap_or_default();
    let amounts = |key| table.optional(key, |list| list.amounts(|item| item.amount(&decimals)));
    let money = Money {
        currency: currency(table, &decimals)?,
        notation: table.optional("as", |i| i.choice(&NOTATIONS))?.unwrap_or(Notation::String),
        max_per_call: amounts("max_per_call")?,
        ask_above: amounts("ask_above")?,
        budgets,
    };
    let budgets =
        money.budgets.iter().filter_map(|name| definitions.budgets.get(&**name)?.as_ref());
    let budgets = Vec::from_iter(budgets.map(|budget| &budget.rule));
    let caps = Vec::from_iter(
        money
            .max_per_call
            .iter()
            .chain(budgets.iter().filter(|b| b.stated_limit.is_none()).map(|b| &b.limits)),
    );
    let units = units(&money, &caps, &decimals);

    let mut explained_limits = Vec::new();
    for (budget, limit) in budgets.iter().flat_map(|b| b.limits.iter().map(move |l| (&b.name, l))) {
        let digits = decimals.of(&limit.unit).filter(|_| units.contains(&limit.unit));
        let Some(digits) = digits.filter(|digits| *digits >= limit.scale) else { continue };
        if limit.steps_at(digits).is_none() {
            let message = format!("the budget `{budget}` is too large to count in such fine steps");
            return Err(table.owner.key_error(message).help("lower `decimals`, or the limit"));
        }
        explained_limits.push((budget.clone(), limit.unit.clone()));
    }

    let mut warnings = doubts_about_limits(table, &money, &caps);
    if money.max_per_call.is_none() && money.budgets.is_empty() && !has_stated_cap {
        let warning = table.owner.key_error(format!("the amount `{}` has no cap", table.owner.key));
        warnings.push(warning.help("add `max_per_call` or `budgets`"));
    }
    let minor = table.get("as").filter(|_| money.notation == Notation::Minor);
    let flaws = minor.map(|item| unclear_minor_units(item, &units, &decimals)).unwrap_or_default();
    let is_other = |unit: &String| currency_code(unit).is_none() && decimals.of(unit).is_some();
    let other_units = units.into_iter().filter(is_other).collect();
    let mut field = Field::new(Kind::Money(Box::new(money)));
    field.decimals = decimals;
    Ok(MoneyField { field, other_units, explained_limits, warnings, flaws })
}

fn currency(table: &Table<'_>, decimals: &Decimals) -> Read<Currency> {
    match (table.get("currency"), table.get("currency_field")) {
        (Some(item), None) => {
            let other = unit_name(item.str()?).filter(|unit| decimals.of(unit).is_some());
            let code = currency_code(item.str()?).map(Into::into).or(other);
            code.map(Currency::Fixed).ok_or_else(|| {
                item.error("this is not an ISO 4217 currency code")
                    .help("for example, \"EUR\"; another unit needs `decimals`")
            })
        }
        (None, Some(reference)) => Ok(Currency::Field(reference.str()?.into())),
        _ => {
            let name = table.owner.key;
            let message = format!("`{name}` needs either `currency` or `currency_field`");
            Err(table.owner.key_error(message).help("for example, `currency = \"EUR\"`"))
        }
    }
}

fn decimals(item: &Item<'_>) -> Read<Decimals> {
    let digits = |item: &Item<'_>| {
        let digits = u8::try_from(item.count()?).ok().filter(|digits| *digits <= DECIMALS_MAX);
        digits.ok_or_else(|| item.error(format!("`decimals` must be from 0 to {DECIMALS_MAX}")))
    };
    let Ok(table) = item.table() else { return digits(item).map(Decimals::All) };
    let units = table.entries.iter().map(|entry| match unit_name(entry.key) {
        Some(unit) => Ok((unit, digits(entry)?)),
        None => Err(entry.key_error("this is not a unit such as `EUR` or `USDC`")),
    });
    units.collect::<Read<_>>().map(Decimals::ByUnit)
}

/// Each unit that the policy expects the field to carry.
fn units(money: &Money, caps: &[&Vec<Amount>], decimals: &Decimals) -> Vec<String> {
    if let Currency::Fixed(code) = &money.currency {
        return vec![code.clone()];
    }
    let limits = caps.iter().copied().chain(&money.ask_above).flatten();
    let mut units = Vec::from_iter(limits.map(|limit| limit.unit.clone()));
    if let Decimals::ByUnit(listed) = decimals {
        units.extend(listed.iter().map(|(unit, _)| unit.clone()));
    }
    units
}

fn doubts_about_limits(table: &Table<'_>, money: &Money, caps: &[&Vec<Amount>]) -> Vec<Diagnostic> {
    let (owner, name) = (&table.owner, table.owner.key);
    let mut warnings = Vec::new();
    if let Currency::Fixed(code) = &money.currency {
        let lacks_code = |limits: &Vec<Amount>| limits.iter().all(|limit| limit.unit != *code);
        if caps.iter().copied().any(lacks_code) {
            let message =
                format!("a limit of `{name}` does not name {code}, so every call is refused");
            warnings.push(owner.key_error(message));
        }
        if money.ask_above.as_ref().is_some_and(lacks_code) {
            let message = format!("`ask_above` does not name {code}, so every call asks");
            warnings.extend(table.get("ask_above").map(|item| item.error(message)));
        }
    }
    let is_out_of_reach = |threshold: &Amount| {
        let cap = money.max_per_call.as_ref().and_then(|caps| threshold.limit_among(caps));
        cap.is_some_and(|cap| cap.steps <= threshold.steps)
    };
    if money.ask_above.iter().flatten().any(is_out_of_reach) {
        let message = "`ask_above` is not below `max_per_call`, so it never asks";
        warnings.extend(table.get("ask_above").map(|item| item.error(message)));
    }
    warnings
}

fn unclear_minor_units(
    notation: &Item<'_>,
    units: &[String],
    decimals: &Decimals,
) -> Vec<Diagnostic> {
    let disputed =
        units.iter().filter(|u| DISPUTED.contains(&u.as_str()) && decimals.of(u).is_none());
    let mut flaws = Vec::from_iter(disputed.map(|unit| {
        let message = format!("payment processors disagree on the minor unit of {unit}");
        notation.error(message).help(format!(
            "say how many decimals yours counts, as in `decimals = {{ {unit} = 0 }}`; \
             a wrong guess puts each limit off by a hundred times"
        ))
    }));
    if let Decimals::All(digits) = decimals
        && units.iter().any(|unit| Some(unit) != units.first())
    {
        let iso_digits =
            |unit: &String| Some(Decimals::Iso.limit(&format!("1 {unit}")).ok()?.scale);
        let is_overridden = |unit: &&String| {
            !DISPUTED.contains(&unit.as_str()) && iso_digits(unit).is_some_and(|iso| iso != *digits)
        };
        flaws.extend(units.iter().find(is_overridden).map(|unit| {
            let message = format!("`decimals` also changes the minor unit of {unit}");
            notation.error(message).help("set it by currency, as in `decimals = { MGA = 0 }`")
        }));
    }
    flaws
}
