//! What is known of one call so far, which is what its record will say.

use oncegate_core::arguments::field_names;
use oncegate_core::{Caller, Code, Digest, IntentId, Record, Risk, Tool};
use oncegate_ledger::{AttemptCheck, CallIdCheck, Wait};

use super::arguments::{Arguments, Canonical};
use super::early_exit::{EarlyExit, refuse};
use crate::policy::Policy;
use crate::settings::Settings;

/// What has been established about one call.
pub(super) struct CallProgress<'c> {
    /// Grows with each step, so that a refusal at any point is recorded with all that was known.
    pub(super) record: Record,
    /// For `check`, which writes nothing.
    pub(super) dry_run: bool,
    pub(super) wait: Wait,
    pub(super) tool: &'c str,
    pub(super) raw_arguments: &'c str,
    /// Whether the raw text may be stored if the call gets no further.
    pub(super) keep_raw: bool,
    pub(super) canonical: Option<Canonical>,
    /// Set once it is known that the caller, not a token, states the permissions.
    pub(super) shown: Option<(Vec<Digest>, Caller)>,
    pub(super) expired: Option<IntentId>,
    /// For a call with an id or an attempt, the policies under which it has been looked for. The
    /// last is the one to look under in this round.
    pub(super) attempt_policies: Vec<Digest>,
    /// Set once that id and its caller have been checked.
    pub(super) attempt_check: Option<AttemptCheck>,
    /// For a call with an id, once that and its caller have been checked.
    pub(super) call_id_check: Option<CallIdCheck>,
}

impl<'c> CallProgress<'c> {
    /// The tool must be declared.
    pub(super) fn tool<'p>(&mut self, policy: &'p Policy) -> Result<&'p Tool, EarlyExit> {
        let Some(tool) = policy.manifest.tools.get(self.tool) else {
            self.record.risk = Some(Risk::Critical);
            let message = format!("the policy does not declare the tool `{:.256}`", self.tool);
            return Err(refuse(Code::ToolNotAllowed, message));
        };
        self.record.action = Some(tool.action);
        self.record.resource = Some(tool.resource.clone());
        self.record.risk = Some(tool.risk);
        Ok(tool)
    }

    pub(super) fn arguments(&self, settings: &Settings) -> Result<Arguments<'c>, EarlyExit> {
        Arguments::check(self.raw_arguments, &settings.limits)
    }

    /// From here on, the call is recorded by its canonical form.
    pub(super) fn reached(&mut self, canonical: Canonical) -> &Canonical {
        self.record.personal.arguments = Some(canonical.masked.text.clone());
        self.record.personal.args_hash = Some(canonical.hash);
        self.record.replayable = canonical.masked.hides_something().then_some(false);
        self.canonical.insert(canonical)
    }

    /// `tool` has secret fields, which the raw text would show.
    pub(super) fn guard_secrets(&mut self, tool: Option<&Tool>) {
        self.keep_raw &= tool.is_none_or(|tool| tool.secrets.is_empty());
    }

    /// The audit record as it stands.
    pub(super) fn to_record(&self, settings: &Settings) -> Record {
        let mut record = self.record.clone();
        if self.canonical.is_none() {
            // Such a call may hide a secret under any name.
            record.replayable = Some(false);
            let names = self.arguments(settings).map(|arguments| field_names(&arguments.value));
            record.personal.field_names = names.unwrap_or_default();
            let fits = self.raw_arguments.len() <= settings.limits.arguments_bytes;
            record.personal.raw_arguments =
                (self.keep_raw && fits).then(|| self.raw_arguments.into());
        }
        record
    }
}
