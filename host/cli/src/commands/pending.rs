//! `pending`: the requests that wait, once or as they come.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use console::{Key, Term};
use oncegate::view::Intent;
use oncegate::{Error, GrantRequest, IntentState};
use oncegate_api::wire::{Approval, IntentQuery, Nothing, Rejection};
use oncegate_api::{self as api, Connection};

use super::answers::Person;
use super::intents::describe;
use crate::options::GlobalOptions;
use crate::output::{Output, Status, count, note};

const POLL: Duration = Duration::from_millis(500);
/// A key that comes sooner was pressed before the request could be read.
const READING: Duration = Duration::from_millis(300);

#[derive(Args)]
pub(crate) struct Pending {
    /// Show each request as it comes and, in a terminal, take a key to answer it
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    person: Person,
}

pub(crate) fn run(options: &GlobalOptions, pending: &Pending, out: Output) -> Result<Status> {
    if pending.watch {
        return watch(options, &pending.person, out);
    }
    if pending.person.name.is_some() {
        bail!("--as names who answers, and so goes with --watch");
    }
    let intents = waiting(&options.connect()?)?;
    out.show(&intents, || {
        let total = format!("{} waiting", count(intents.len(), "request"));
        intents
            .iter()
            .flat_map(|intent| [describe(intent), vec![String::new()]].concat())
            .chain([total])
            .collect()
    })
}

fn waiting(gate: &Connection) -> oncegate::Result<Vec<Intent>> {
    super::all_pages(|after| {
        let (state, after) = (Some("pending".into()), after.and_then(|id| id.parse().ok()));
        gate.send::<api::ListIntents>("", IntentQuery { state, after, ..IntentQuery::default() })
    })
}

fn watch(options: &GlobalOptions, person: &Person, out: Output) -> Result<Status> {
    let terminal = Term::stdout();
    let takes_keys =
        terminal.is_term() && !out.json && (person.name.is_some() || options.server.is_some());
    let gate = options.connect()?;
    note(if takes_keys {
        "waiting for requests"
    } else {
        "waiting for requests; to answer them here, use a terminal and --as NAME"
    });
    let (mut shown, mut is_out_of_reach) = (HashSet::new(), false);
    loop {
        let listed = match waiting(&gate) {
            Err(Error::Unavailable(cause)) => {
                if !std::mem::replace(&mut is_out_of_reach, true) {
                    note(&format!("warning: {cause}; trying again"));
                }
                std::thread::sleep(POLL);
                continue;
            }
            listed => Vec::from_iter(listed?.into_iter().map(|intent| intent.intent_id)),
        };
        is_out_of_reach = false;
        shown.retain(|id| listed.contains(id));
        for id in listed.into_iter().filter(|id| shown.insert(*id)) {
            // An earlier answer may have taken minutes, and has changed the forecast.
            let intent = gate.send::<api::GetIntent>(&id.to_string(), Nothing {})?;
            if intent.state != IntentState::Pending {
                continue;
            }
            out.show(&intent, || [vec![String::new()], describe(&intent)].concat())?;
            if takes_keys && !take_answer(&gate, person, &terminal, &intent)? {
                return Ok(Status::Success);
            }
        }
        std::thread::sleep(POLL);
    }
}

/// Whether to go on.
fn take_answer(
    gate: &Connection,
    person: &Person,
    terminal: &Term,
    intent: &Intent,
) -> Result<bool> {
    let grant = match &intent.grant_offer {
        Some(offer) if offer.lasting => "[g]rant for later tasks too, ",
        Some(_) => "[g]rant too, ",
        None => "",
    };
    terminal.write_line(&format!("[a]pprove, {grant}[r]eject, [s]kip or [q]uit?"))?;
    let (id, shown_at) = (intent.intent_id.to_string(), Instant::now());
    let overruns = intent.overruns();
    let approval = Approval { person: person.named(), overruns, ..Approval::default() };
    let answer = loop {
        match terminal.read_key()? {
            _ if shown_at.elapsed() < READING => {}
            Key::Char('a') => break gate.send::<api::Approve>(&id, approval),
            Key::Char('g') if intent.grant_offer.is_some() => {
                let grant = Some(GrantRequest::default());
                break gate.send::<api::Approve>(&id, Approval { grant, ..approval });
            }
            Key::Char('r') => {
                terminal.write_str("tell the agent why, or press Enter: ")?;
                let rejection = Rejection { person: person.named(), reason: terminal.read_line()? };
                break gate.send::<api::Reject>(&id, rejection);
            }
            Key::Char('s') => return Ok(true),
            Key::Char('q') | Key::CtrlC => return Ok(false),
            _ => {}
        }
    };
    note(&answer.map_or_else(|error| format!("error: {error}"), |decision| decision.to_string()));
    Ok(true)
}
