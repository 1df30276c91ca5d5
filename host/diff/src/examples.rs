//! Tries calls on two throw-away gates, until one shows a difference.

use oncegate::{Call, Caller, Code, Gate, PolicySource, Quorum, Result, Settings, Verdict};
use serde_json::Value;

use crate::outline::{Outline, Table, Tables, items, written};
use crate::samples::{Probe, arguments, set_currency, usual_currency};
use crate::{Diff, Example, Lead};

const TRIES_FOR_EACH: usize = 64;
const TRIES_IN_ALL: usize = 2000;
const STRANGERS: [&str; 3] = ["other.example", "/other", "1000000000"];

/// One policy, ready to answer.
struct Side {
    /// Unless it has no layer at all.
    gate: Option<Gate>,
    tools: Tables,
}

/// From the loosest to the strictest.
enum Answer {
    Passes,
    Asks(Quorum),
    Refused(Code),
}

impl Diff {
    /// Looks for a call that shows each difference in throw-away gates with these layers.
    pub fn add_examples(
        &mut self,
        old: &[PolicySource],
        new: &[PolicySource],
        settings: &Settings,
    ) -> Result<()> {
        if self.looser.iter().chain(&self.stricter).all(|found| found.lead.tools.is_empty()) {
            return Ok(());
        }
        let (old, new) = (Side::new(old, settings)?, Side::new(new, settings)?);
        let mut tries = 0..TRIES_IN_ALL;
        for (differences, is_looser) in [(&mut self.looser, true), (&mut self.stricter, false)] {
            let open = if is_looser { &new } else { &old };
            for difference in differences {
                let calls = calls_for(&difference.lead, &open.tools).take(TRIES_FOR_EACH);
                difference.example = calls.zip(&mut tries).find_map(|((tool, arguments), _)| {
                    let target = open
                        .tools
                        .get(tool)
                        .and_then(|own| items(own.get("targets")).first())
                        .map(written);
                    let [before, after] =
                        [&old, &new].map(|side| side.answer(tool, &arguments, target.as_deref()));
                    let shows = if is_looser {
                        after.is_weaker_than(&before)
                    } else {
                        before.is_weaker_than(&after)
                    };
                    shows.then(|| Example {
                        tool: tool.into(),
                        arguments,
                        target,
                        old: before.in_words(),
                        new: after.in_words(),
                    })
                });
            }
        }
        Ok(())
    }
}

impl Side {
    fn new(layers: &[PolicySource], settings: &Settings) -> Result<Self> {
        let mut own = Settings::default();
        own.limits = settings.limits.clone();
        own.limits.pending_per_agent = TRIES_IN_ALL;
        own.cache = settings.cache.clone();
        let gate = (!layers.is_empty())
            .then(|| Gate::builder().settings(own).temporary_with_layers(layers));
        let outlines = layers.iter().filter_map(|layer| Outline::of(Some(layer)));
        Ok(Self {
            gate: gate.transpose()?,
            tools: outlines.flat_map(|outline| outline.tools).collect(),
        })
    }

    fn answer(&self, tool: &str, arguments: &Value, target: Option<&str>) -> Answer {
        let Some(gate) = &self.gate else { return Answer::Refused(Code::ToolNotAllowed) };
        let caller = Caller::new("user", "agent").permissions(["*:*"]);
        let mut call = Call::new(&caller, tool, arguments.to_string());
        call.target = target.map(Into::into);
        let decision = gate.check(&call);
        let quorum = || Some(gate.intent(gate.propose(&call).intent_id?).ok()?.quorum);
        match decision.verdict {
            Verdict::Allow => Answer::Passes,
            Verdict::Pending if let Some(quorum) = quorum() => Answer::Asks(quorum),
            _ => Answer::Refused(decision.code),
        }
    }
}

impl Answer {
    fn is_weaker_than(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Asks(own), Self::Asks(other)) => !own.is_as_strict_as(other),
            (Self::Refused(_), _) | (_, Self::Passes) => false,
            _ => true,
        }
    }

    fn in_words(&self) -> String {
        match self {
            Self::Passes => "passes".into(),
            Self::Asks(quorum) => format!("needs {quorum}"),
            Self::Refused(code) => format!("is refused with {code}"),
        }
    }
}

/// The likeliest first.
fn calls_for<'t>(lead: &'t Lead, tools: &'t Tables) -> impl Iterator<Item = (&'t str, Value)> {
    let globs = Vec::from_iter(lead.tools.iter().filter_map(|glob| glob::Pattern::new(glob).ok()));
    let chosen = tools.iter().filter(move |(name, _)| globs.iter().any(|glob| glob.matches(name)));
    chosen.flat_map(|(name, tool)| calls_of(tool, lead).map(move |call| (name.as_str(), call)))
}

fn calls_of<'t>(tool: &'t Table, lead: &'t Lead) -> impl Iterator<Item = Value> {
    let mut hints = Vec::from_iter(lead.hints.iter().take(TRIES_FOR_EACH).cloned());
    hints.extend(Vec::from_iter(hints.iter().filter_map(|hint| one_more(hint))));
    // Who must agree shows only in a call that asks.
    let thresholds = tool.fields.values().flat_map(|field| items(field.get("ask_above")));
    hints.extend(thresholds.filter_map(|limit| one_more(&written(limit))));
    hints.extend(STRANGERS.map(String::from));
    let paths = match lead.field.is_empty() {
        true => tool.fields.keys().map(|name| vec![name.clone()]).collect(),
        false => vec![lead.field.clone()],
    };
    let plain = lead.field.is_empty().then(|| call(tool, &[], Probe::Ordinary));
    let hinted = hints.into_iter().flat_map(move |hint| {
        paths.clone().into_iter().map(move |path| call(tool, &path, Probe::Like(&hint)))
    });
    let last =
        [Probe::Absent, Probe::Ordinary].into_iter().map(|probe| call(tool, &lead.field, probe));
    plain.into_iter().chain(hinted).chain(last)
}

fn call(tool: &Table, path: &[String], probe: Probe<'_>) -> Value {
    let mut call = arguments(tool, path, probe);
    let stated = match probe {
        Probe::Like(text) => text.split_once(' ').filter(|(_, unit)| unit.len() == 3),
        _ => None,
    };
    if let Some(code) = stated.map(|(_, unit)| unit.into()).or(usual_currency(tool)) {
        set_currency(tool, &mut call, &code);
    }
    call
}

/// The next whole number, with the same unit.
fn one_more(hint: &str) -> Option<String> {
    let (number, unit) = hint.split_once(' ').unwrap_or((hint, ""));
    let whole = number.split('.').next()?.parse::<i64>().ok()?;
    Some(format!("{} {unit}", whole.checked_add(1)?).trim_end().into())
}
