//! What came of holding a value against one rule: it passes, needs a person, or is refused.

use super::place::Place;
use crate::{Conditions, Refusal, Terms, Verdict};

pub(super) struct Findings<'t> {
    pub(super) terms: &'t mut Terms,
    pub(super) conditions: &'t mut Conditions,
}

impl Findings<'_> {
    /// `fault` completes a sentence that starts with the field's name.
    pub(super) fn require(
        &mut self,
        (place, rule): (&Place<'_>, &str),
        holds: bool,
        fault: impl FnOnce() -> String,
    ) -> Result<(), Refusal> {
        if !holds {
            return Err(self.conditions.refuse(rule, None, place.not_allowed(fault())));
        }
        self.pass(place, rule);
        Ok(())
    }

    pub(super) fn ask_unless(
        &mut self,
        (place, rule): (&Place<'_>, &str),
        holds: bool,
        fault: impl FnOnce() -> String,
    ) {
        match holds {
            true => self.pass(place, rule),
            false => self.conditions.ask(self.terms, rule, place.to_string(), place.say(fault())),
        }
    }

    pub(super) fn pass(&mut self, place: &Place<'_>, rule: &str) {
        self.conditions.note(rule, || Some(place.to_string()), Verdict::Passed);
    }
}
