//! What an approver should know besides the call. No decision depends on it.

use oncegate_core::{Code, Intent, IntentId, Outcome, Overrun, State, Time, Verdict};
use oncegate_ledger::{self as ledger, Outlook, Txn};

use crate::base::Result;
use crate::gate::Gate;
use crate::model::Call;
use crate::model::view::{self, Earlier, Forecast, Label};
use crate::policy::Policy;

impl Gate {
    /// What an open intent would do to each of its budgets, after the calls that are already approved.
    pub fn forecast(&self, id: IntentId) -> Result<Vec<Forecast>> {
        let policy = self.active_policy()?;
        let now = self.now();
        Ok(self.shared.ledger.read(|txn| match txn.intent(id)? {
            Some(intent) => forecasts(txn, &intent, &policy, now, &mut Outlook::default()),
            None => Ok(Vec::new()),
        })?)
    }

    /// Fills in the `forecast` and the `earlier` of those that are open.
    #[doc(hidden)]
    pub fn add_forecasts(&self, intents: &mut [view::Intent]) -> Result<()> {
        // Requests must stay readable while the policy does not load.
        let Ok(policy) = self.active_policy() else { return Ok(()) };
        let now = self.now();
        let mut outlook = Outlook::default();
        Ok(self.shared.ledger.read(|txn| {
            for shown in intents
                .iter_mut()
                .filter(|shown| shown.expires_at.is_some() && shown.reason.is_some())
            {
                let Some(intent) = txn.intent(shown.intent_id)? else { continue };
                shown.forecast = forecasts(txn, &intent, &policy, now, &mut outlook)?;
                shown.earlier = txn.answered_lately(&intent)?.iter().filter_map(earlier).collect();
            }
            Ok(())
        })?)
    }

    /// Why an open intent would not run as things stand, even with all its approvals, if it would not.
    #[doc(hidden)]
    pub fn obstacle(&self, id: IntentId) -> Result<Option<String>> {
        let intent = self.shared.ledger.read(|txn| txn.intent(id))?;
        let Some(intent) = intent.filter(|intent| intent.state.is_open()) else { return Ok(None) };
        if let Some(arguments) = intent.arguments.as_ref().filter(|_| !intent.has_secrets) {
            let answer =
                self.acting_as(Default::default()).check(&Call::like(&intent, arguments.as_str()));
            match answer.verdict {
                Verdict::Deny if answer.code != Code::Rejected => {
                    return Ok(Some(format!("it will be refused: {}", answer.message)));
                }
                Verdict::Pending if intent.state == State::Approved => {
                    return Ok(Some(
                        "it will be asked about again, since it has a new reason to ask".into(),
                    ));
                }
                _ => {}
            }
        }
        let shown = intent.shown_overruns();
        let waits = intent.state == State::Pending;
        let is_covered = |forecast: &Forecast| {
            forecast.overrun == Overrun::Ask && (waits || shown.contains(&forecast.budget))
        };
        let short = self
            .forecast(id)?
            .into_iter()
            .find(|forecast| forecast.after.is_sign_negative() && !is_covered(forecast));
        Ok(short.map(|Forecast { budget, overrun, .. }| {
            let fate = if overrun == Overrun::Ask { "asked about again" } else { "refused" };
            format!("the budget `{budget}` has too little room for all that is approved, so it or another call will be {fate}")
        }))
    }

    /// How the policy `version` would have canonical `arguments` shown. There are no labels from a
    /// module of the first contract, or from one that fails.
    #[doc(hidden)]
    pub fn labels(
        &self,
        version: oncegate_core::Digest,
        tool: &str,
        arguments: &str,
    ) -> Vec<Label> {
        let describe = || {
            let policy = self.policy(version).ok()?;
            let rule = &policy.manifest.tools.get(tool)?.rule;
            policy.layer_of(tool)?.module.instantiate().ok()?.describe(rule, arguments).ok()
        };
        describe().unwrap_or_default()
    }
}

fn forecasts(
    txn: &mut Txn<'_>,
    intent: &Intent,
    policy: &Policy,
    now: Time,
    outlook: &mut Outlook,
) -> ledger::Result<Vec<Forecast>> {
    let mut forecasts = Vec::new();
    for (debit, recorded) in
        intent.debits.iter().zip(&intent.limits).filter(|_| intent.state.is_open())
    {
        let Some(budget) = policy.manifest.budgets.get(&debit.budget) else { continue };
        let swapped =
            budget.limits.get(&debit.unit).filter(|_| intent.policy_version != policy.version);
        let limit = *swapped.unwrap_or(recorded);
        let spent = txn.used(debit, budget.window.start(now).unwrap_or_default(), now)?;
        let promised = txn.promised(debit, intent.id, outlook)?;
        let before = limit.saturating_sub(spent).saturating_sub(promised);
        forecasts.push(Forecast {
            budget: debit.budget.clone(),
            owner: debit.owner,
            unit: debit.unit.clone(),
            window: budget.window.clone(),
            overrun: budget.overrun,
            limit,
            promised,
            before,
            after: before.saturating_sub(debit.amount),
        });
    }
    Ok(forecasts)
}

fn earlier(intent: &Intent) -> Option<Earlier> {
    let counts = matches!(
        intent.state,
        State::Rejected { .. } | State::Spent { outcome: None | Some(Outcome::Done), .. }
    );
    counts.then(|| Earlier {
        intent_id: intent.id,
        state: intent.state.name(),
        created_at: intent.id.time(),
    })
}
