//! A call's audit record while it grows, so that a refusal at any stage is recorded with all that was
//! known by then. Nothing is noted before it has been checked.

use oncegate_core::arguments::field_names;
use oncegate_core::{Code, Decision, Digest, Event, Record, Risk, Tool, Verdict};
use oncegate_json::Value;

use super::arguments::{Arguments, Canonical};
use super::early_exit::{EarlyExit, refuse};
use crate::gate::Gate;
use crate::model::checks::check_name;
use crate::policy::Policy;
use crate::settings::Settings;

pub(super) struct Evidence<'c> {
    pub(super) record: Record,
    settings: &'c Settings,
    tool: &'c str,
    raw_arguments: &'c str,
    /// Whether the raw text may be stored if the call gets no further.
    keeps_raw: bool,
    canonical: Option<Canonical>,
}

impl<'c> Evidence<'c> {
    pub(super) fn new(
        gate: &'c Gate,
        event: Event,
        version: Digest,
        tool: &'c str,
        raw_arguments: &'c str,
    ) -> Self {
        let mut record = gate.record(event);
        // Until the policy declares it, the name is text that an agent chose, which must be erasable.
        record.personal.undeclared_tool = Some(format!("{tool:.256}"));
        record.policy_version = Some(version);
        Self {
            record,
            settings: gate.settings(),
            tool,
            raw_arguments,
            keeps_raw: false,
            canonical: None,
        }
    }

    /// The active policy says whether the tool is declared, and whether it has secret fields.
    pub(super) fn note_policy(&mut self, policy: &Policy) {
        let declared = policy.manifest.tools.get(self.tool);
        self.keeps_raw = self.settings.audit.raw_arguments;
        if let Some(tool) = declared {
            self.guard_secrets(tool);
            self.note_declared();
        }
    }

    pub(super) fn note_declared(&mut self) {
        self.record.tool = Some(self.tool.into());
        self.record.personal.undeclared_tool = None;
    }

    pub(super) fn note_target(&mut self, target: Option<&str>) -> Result<(), EarlyExit> {
        self.record.personal.target = checked_name("target", target)?;
        Ok(())
    }

    pub(super) fn note_attempt(&mut self, attempt: Option<&str>) -> Result<(), EarlyExit> {
        self.record.personal.attempt = checked_name("attempt id", attempt)?;
        Ok(())
    }

    /// The tool, which must be declared.
    pub(super) fn note_tool<'p>(&mut self, policy: &'p Policy) -> Result<&'p Tool, EarlyExit> {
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

    /// From here on, the call is recorded by its canonical form.
    pub(super) fn note_canonical(&mut self, canonical: Canonical) -> &Canonical {
        self.record.personal.arguments = Some(canonical.masked.text.clone());
        self.record.personal.args_hash = Some(canonical.hash);
        self.record.replayable = canonical.masked.hides_something().then_some(false);
        self.canonical.insert(canonical)
    }

    /// The raw text would show the secret fields of `tool`.
    pub(super) fn guard_secrets(&mut self, tool: &Tool) {
        self.keeps_raw &= tool.secrets.is_empty();
    }

    pub(super) fn forget_raw_arguments(&mut self) {
        self.keeps_raw = false;
    }

    pub(super) fn tool_name(&self) -> &'c str {
        self.tool
    }

    pub(super) fn arguments(&self) -> Result<Arguments<'c>, EarlyExit> {
        Arguments::check(self.raw_arguments, &self.settings.limits)
    }

    /// The audit record as it stands.
    pub(super) fn to_record(&self) -> Record {
        let mut record = self.record.clone();
        if self.canonical.is_none() {
            // Such a call may hide a secret under any name.
            record.replayable = Some(false);
            let names = self.arguments().map(|arguments| field_names(&arguments.value));
            record.personal.field_names = names.unwrap_or_default();
            let fits = self.raw_arguments.len() <= self.settings.limits.arguments_bytes;
            record.personal.raw_arguments =
                (self.keeps_raw && fits).then(|| self.raw_arguments.into());
        }
        record
    }

    /// A call that never reached canonical form may hide a secret under any name, so `record` keeps
    /// no word of its refusal that quotes one of its values.
    pub(super) fn drop_quotations(&self, record: &mut Record) {
        if self.canonical.is_some() || self.keeps_raw {
            return;
        }
        let Ok(arguments) = self.arguments() else { return };
        for text in [&mut record.personal.message, &mut record.rule, &mut record.entry] {
            text.take_if(|text| quotes(text, &arguments.value));
        }
    }

    /// Adds what is known of the call. Secrets go only to the executor that is to run the call.
    pub(super) fn complete(self, mut decision: Decision) -> Decision {
        // The ledger may have raised it.
        decision.risk = decision.risk.or(self.record.risk);
        decision.policy_version = self.record.policy_version;
        decision.args_hash = self.record.personal.args_hash;
        let has_won = decision.same_attempt && self.record.personal.attempt.is_some();
        let runs = decision.code == Code::Ok || has_won;
        if let Some(Canonical { text, masked, .. }) = self.canonical {
            if runs || decision.verdict != Verdict::Deny && !masked.hides_something() {
                decision.arguments_text = Some(text.to_string());
                decision.arguments = Some(text);
            } else if decision.verdict != Verdict::Deny {
                decision.arguments = Some(masked.text);
            }
        }
        decision
    }
}

pub(super) fn checked_name(what: &str, name: Option<&str>) -> Result<Option<String>, EarlyExit> {
    if let Some(name) = name {
        check_name(what, name).map_err(|message| refuse(Code::InvalidArguments, message))?;
    }
    Ok(name.map(Into::into))
}

/// Whether `text` holds the start of any string or number in `value`. Very short ones would match by chance.
fn quotes(text: &str, value: &Value<'_>) -> bool {
    match value {
        Value::String(own) | Value::Number(own) => {
            own.len() >= 4 && text.contains(&format!("{own:.16}"))
        }
        Value::List(items) => items.iter().any(|item| quotes(text, item)),
        Value::Object(members) => members.iter().any(|(_, member)| quotes(text, member)),
        Value::Null | Value::Bool(_) => false,
    }
}
