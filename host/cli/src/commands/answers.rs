//! `approve` and `reject`.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use oncegate::view::Answered;
use oncegate::{GrantRequest, IntentId, Verdict};
use oncegate_api::wire::{self, Approval, Approvals, Arguments, Rejection, Rejections};
use oncegate_api::{self as api, Connection};

use super::ids::Id;
use crate::options::{GlobalOptions, seconds, text_or_file};
use crate::output::{Output, Status};

#[derive(Subcommand)]
pub(crate) enum AnswerCommand {
    /// Add one person's approval to one request or to several
    Approve(Approve),
    /// End one request or several
    Reject {
        /// Each request's id, or the start of it
        #[arg(value_name = "ID", required = true)]
        ids: Vec<Id>,
        #[command(flatten)]
        person: Person,
        /// What to tell the agent
        #[arg(long, default_value = "")]
        reason: String,
    },
}

#[derive(Args)]
pub(crate) struct Approve {
    /// Each request's id, or the start of it
    #[arg(value_name = "ID", required = true)]
    ids: Vec<Id>,
    #[command(flatten)]
    person: Person,
    /// Approve later calls like it too, if the policy offers that
    #[arg(long)]
    grant: bool,
    /// How long the grant lasts, such as 10m; by default as long as the policy offers
    #[arg(long = "for", value_name = "TIME", requires = "grant", value_parser = seconds)]
    seconds: Option<u32>,
    /// How many later calls the grant covers; by default as many as the policy offers
    #[arg(long, value_name = "COUNT", requires = "grant")]
    calls: Option<u32>,
    /// Approve the call with all of these arguments instead: JSON, @FILE, or - for standard input
    #[arg(long, value_name = "JSON", conflicts_with_all = ["grant", "overruns"])]
    with: Option<String>,
    /// Approve it even if it overruns this budget, as its forecast shows
    #[arg(long = "overrun", value_name = "BUDGET")]
    overruns: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Person {
    /// The person who answers; with --server, only for an approval app's key
    #[arg(long = "as", value_name = "NAME")]
    pub(super) name: Option<String>,
    /// A group that they are in
    #[arg(long = "group", value_name = "GROUP", requires = "name")]
    groups: Vec<String>,
}

impl Person {
    pub(super) fn named(&self) -> Option<wire::Person> {
        self.name.clone().map(|name| wire::Person { name, groups: self.groups.clone() })
    }
}

pub(crate) fn run(options: &GlobalOptions, command: &AnswerCommand, out: Output) -> Result<Status> {
    match command {
        AnswerCommand::Approve(approve) => approve.run(options, out),
        AnswerCommand::Reject { ids, person, reason } => {
            let (gate, person, reason) = (options.connect()?, person.named(), reason.clone());
            let ids = requests(&gate, ids)?;
            let [id] = ids[..] else {
                let rejections = Rejections { person, ids, reason };
                return show_all(&gate.send::<api::RejectAll>("", rejections)?, out);
            };
            let rejection = Rejection { person, reason };
            out.decision(&gate.send::<api::Reject>(&id.to_string(), rejection)?)?;
            // A recorded answer is a success, whatever it makes of the intent.
            Ok(Status::Success)
        }
    }
}

impl Approve {
    fn run(&self, options: &GlobalOptions, out: Output) -> Result<Status> {
        let (gate, person) = (options.connect()?, self.person.named());
        let ids = requests(&gate, &self.ids)?;
        let [id] = ids[..] else {
            if self.grant || self.with.is_some() || !self.overruns.is_empty() {
                bail!("--grant, --with and --overrun are for one request at a time");
            }
            return show_all(&gate.send::<api::ApproveAll>("", Approvals { person, ids })?, out);
        };
        let most = options.settings()?.limits.arguments_bytes;
        let with =
            self.with.as_deref().map(|text| text_or_file(text, most, "`limits.arguments_bytes`"));
        let approval = Approval {
            person,
            grant: self.grant.then(|| GrantRequest::new(self.seconds, self.calls)),
            with: with.transpose()?.map(Arguments),
            overruns: self.overruns.clone(),
        };
        let decision = gate.send::<api::Approve>(&id.to_string(), approval)?;
        out.decision(&decision)?;
        // Only an edit is ever refused here, and then nothing has been recorded.
        Ok(Status::passed(decision.verdict != Verdict::Deny))
    }
}

fn requests(gate: &Connection, ids: &[Id]) -> Result<Vec<IntentId>> {
    ids.iter().map(|id| id.request(gate)).collect()
}

fn show_all(answers: &[Answered], out: Output) -> Result<Status> {
    let line = |answer: &Answered| match &answer.decision {
        Some(decision) => format!("{}  {decision}", answer.intent_id),
        None => {
            format!("{}  error: {}", answer.intent_id, answer.error.as_deref().unwrap_or_default())
        }
    };
    out.show(&answers, || answers.iter().map(line).collect())?;
    Ok(if answers.iter().any(|answer| answer.error.is_some()) {
        Status::Error
    } else {
        Status::Success
    })
}
