//! What came of holding a value against one rule: it passes, needs a person, or is refused.

use super::Field;
use super::place::Place;
use crate::{Conditions, Refusal, Verdict};

impl Conditions {
    /// `fault` completes a sentence that starts with the field's name.
    pub(super) fn require(
        &mut self,
        place: &Place<'_>,
        rule: &str,
        holds: bool,
        fault: impl FnOnce() -> String,
    ) -> Result<(), Refusal> {
        if !holds {
            return Err(self.refuse(rule, None, place.not_allowed(fault())));
        }
        self.pass(place, rule);
        Ok(())
    }

    /// The field's own reason, if it has one for `rule`, takes the place of `fault`.
    pub(super) fn ask_unless(
        &mut self,
        field: &Field,
        place: &Place<'_>,
        rule: &str,
        holds: bool,
        fault: impl FnOnce() -> String,
    ) {
        if holds {
            return self.pass(place, rule);
        }
        let message = match field.reason_for(rule) {
            Some(reason) => format!("{reason} (`{place}`)"),
            None => place.say(fault()),
        };
        self.ask(rule, place.to_string(), message);
    }

    pub(super) fn pass(&mut self, place: &Place<'_>, rule: &str) {
        self.note(rule, || Some(place.to_string()), Verdict::Passed);
    }
}
