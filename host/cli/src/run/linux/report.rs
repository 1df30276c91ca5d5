//! What a run has refused: for the model at its next event, and for the user at the end.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::output::note;

const KEPT_MAX: usize = 256;
const LINES_MAX: usize = 5;

#[derive(Default)]
pub(super) struct Report(Mutex<Refusals>);

#[derive(Default)]
struct Refusals {
    counts: IndexMap<String, usize>,
    untold: BTreeSet<String>,
}

impl Report {
    pub(super) fn add(&self, refusal: &str) {
        let mut refusals = self.0.lock();
        if refusals.counts.len() < KEPT_MAX || refusals.counts.contains_key(refusal) {
            *refusals.counts.entry(refusal.into()).or_default() += 1;
        }
        if refusals.untold.len() < LINES_MAX {
            refusals.untold.insert(refusal.into());
        }
    }

    /// Most programs hide what a proxy says.
    pub(super) fn take_untold(&self) -> Vec<String> {
        Vec::from_iter(std::mem::take(&mut self.0.lock().untold))
    }

    pub(super) fn show(&self) {
        let refusals = self.0.lock();
        let line = |(refusal, count): (&String, &usize)| match count {
            1 => refusal.clone(),
            _ => format!("{count} times, {refusal}"),
        };
        show_few(
            &Vec::from_iter(refusals.counts.iter().map(line)),
            "refusals; see `oncegate audit list`",
        );
    }
}

pub(super) fn show_few(lines: &[String], others: &str) {
    for line in lines.iter().take(LINES_MAX) {
        note(&format!("oncegate: {line}"));
    }
    if lines.len() > LINES_MAX {
        note(&format!("oncegate: and {} more {others}", lines.len() - LINES_MAX));
    }
}
