//! Printing for people or as JSON. Text from users reaches a terminal only through `visible`.

use std::io::{self, Write};

use anyhow::Result;
use oncegate::{Debit, Decision, Verdict, visible};
use serde::Serialize;
use serde_json::json;

/// The exit status.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Success = 0,
    Refused = 1,
    Error = 2,
    Pending = 3,
}

impl Status {
    pub(crate) fn of(decision: &Decision) -> Self {
        match decision.verdict {
            Verdict::Allow => Self::Success,
            Verdict::Deny => Self::Refused,
            Verdict::Pending => Self::Pending,
        }
    }

    pub(crate) fn passed(passed: bool) -> Self {
        if passed { Self::Success } else { Self::Refused }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// Prints `value` as one line of JSON, or else the lines that `for_people` makes.
    pub(crate) fn show(
        self,
        value: &impl Serialize,
        for_people: impl FnOnce() -> Vec<String>,
    ) -> Result<Status> {
        let mut stdout = io::stdout().lock();
        if self.json {
            writeln!(stdout, "{}", serde_json::to_string(value)?)?;
        } else {
            for_people().iter().try_for_each(|line| writeln!(stdout, "{}", visible(line)))?;
        }
        Ok(Status::Success)
    }

    /// A file's own bytes, unless they go to a terminal, which they could command.
    pub(crate) fn show_file(self, value: &impl serde::Serialize, text: &str) -> Result<Status> {
        if self.json || std::io::IsTerminal::is_terminal(&std::io::stdout()) {
            return self.show(value, || text.lines().map(Into::into).collect());
        }
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(Status::Success)
    }

    pub(crate) fn decision(self, decision: &Decision) -> Result<Status> {
        self.show(decision, || describe(decision))?;
        Ok(Status::of(decision))
    }

    pub(crate) fn error(self, error: &anyhow::Error) -> Status {
        if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
        {
            return Status::Error;
        }
        let message = format!("{error:#}");
        let body = match error.downcast_ref() {
            Some(oncegate::Error::Rejected(report)) => {
                note(&message);
                json!({"error": message, "problems": report.problems})
            }
            _ => {
                note(&format!("error: {}", visible(&message)));
                json!({"error": message})
            }
        };
        // There is nowhere left to report a failure to print.
        _ = self.show(&body, Vec::new);
        Status::Error
    }
}

/// Says something on standard error, where it disturbs no pipeline.
pub(crate) fn note(text: &str) {
    text.lines().for_each(|line| _ = writeln!(io::stderr(), "{}", visible(line)));
}

/// Rows in aligned columns.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| visible(&cell).into_owned())).collect();
    let mut widths = [0; N];
    for (width, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        if let Some(width) = widths.get_mut(width) {
            *width = cell.chars().count().min(80).max(*width);
        }
    }
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Indented `name  value` lines for the values that are present.
pub(crate) fn details(
    pairs: impl IntoIterator<Item = (&'static str, Option<String>)>,
) -> Vec<String> {
    table(pairs.into_iter().filter_map(|(name, value)| Some([format!("  {name}"), value?])))
}

pub(crate) fn text(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// `None` if that makes no text.
pub(crate) fn joined(parts: impl IntoIterator<Item = impl ToString>, gap: &str) -> Option<String> {
    let parts = Vec::from_iter(parts.into_iter().map(|part| part.to_string()));
    Some(parts.join(gap)).filter(|text| !text.is_empty())
}

pub(crate) fn charge(debit: &Debit) -> String {
    format!("{} {} on {}", debit.amount, debit.unit, debit.budget)
}

/// Such as "1 tool" or "2 tools".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn describe(decision: &Decision) -> Vec<String> {
    let remaining =
        decision.remaining.iter().map(|r| format!("{} {} of {}", r.amount, r.unit, r.budget));
    let details = details([
        ("risk", text(&decision.risk)),
        ("layer", text(&decision.layer).filter(|layer| layer != oncegate::MAIN_LAYER)),
        ("intent", text(&decision.intent_id)),
        ("grant", text(&decision.grant_id)),
        ("replaced by", decision.replacement.as_ref().map(|edit| edit.intent_id.to_string())),
        ("arguments", text(&decision.arguments)),
        ("remaining", joined(remaining, ", ")),
        ("expires", decision.expires_at.map(|time| format!("{time:.0}"))),
        ("approve at", text(&decision.approval_url)),
        ("token", text(&decision.token)),
    ]);
    [vec![decision.to_string()], details].concat()
}
