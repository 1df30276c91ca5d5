//! `policy backtest` and `policy shadow`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use oncegate::audit::{self, Change, ChangeKind, Export, Prediction, Source};
use oncegate::{Clock, MAIN_LAYER, SystemClock, Time};
use oncegate_api::wire::Nothing;

use super::audit::describe_skipped;
use super::policies::describe_declared;
use crate::options::{Files, GlobalOptions, time};
use crate::output::{Output, Status, note, text};

const POLL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(crate) struct Backtest {
    #[command(flatten)]
    candidate: Files,
    /// The layer that it would be, beside the other active ones
    #[arg(long, value_name = "NAME", default_value = MAIN_LAYER)]
    layer: String,
    /// Use the built-in module, although the gate runs one of your own
    #[arg(long, conflicts_with = "module")]
    built_in: bool,
    /// Judge only calls from this time on, such as 7d; earlier ones count as they were charged
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Read this export instead of a gate
    #[arg(long, value_name = "FOLDER")]
    export: Option<PathBuf>,
}

impl Backtest {
    /// With the log's length, where that is known.
    fn begin(
        &self,
        options: &GlobalOptions,
        since: Option<Time>,
    ) -> Result<(audit::Backtest, Option<u64>)> {
        let settings = options.author_settings()?;
        let mut candidate = self.candidate.read(&settings.limits)?.in_layer(&self.layer);
        if let Some(folder) = &self.export {
            return Ok((
                audit::Backtest::of(Export::open(folder)?, &settings, &candidate, since)?,
                None,
            ));
        }
        let connection = options.connect()?;
        let status = connection.send::<oncegate_api::GetStatus>("", Nothing {})?;
        // As a push would.
        let keeps_module =
            !self.built_in && self.candidate.module.is_none() && candidate.pack().is_none();
        if let Some(version) = status.layers.get(&self.layer).filter(|_| keeps_module) {
            let active = connection.policy_source(*version)?;
            if !active.is_on_built_in_module() {
                candidate = candidate.module(active.component().to_vec());
            }
        }
        let backtest = match connection.gate() {
            Some(gate) => gate.audit().backtest(&candidate, since)?,
            None => audit::Backtest::of(connection, &settings, &candidate, since)?,
        };
        Ok((backtest, Some(status.audit_records)))
    }
}

pub(crate) fn run(options: &GlobalOptions, arguments: &Backtest, out: Output) -> Result<Status> {
    let (backtest, length) = arguments.begin(options, arguments.since)?;
    let prediction = predict(backtest, length)?;
    out.show(&prediction, || describe(&prediction))?;
    Ok(Status::passed(prediction.changes.is_empty()))
}

/// Takes a candidate through the log as it stands.
pub(super) fn predict(mut backtest: audit::Backtest, length: Option<u64>) -> Result<Prediction> {
    let (mut told, of_all) =
        (Instant::now(), length.map(|length| format!(" of {length}")).unwrap_or_default());
    let pause = Duration::from_secs(if std::io::stderr().is_terminal() { 1 } else { 5 });
    while backtest.advance()?.is_some()
        && length.is_none_or(|length| backtest.prediction().records < length)
    {
        if told.elapsed() > pause {
            note(&format!("{}{of_all} records", backtest.prediction().records));
            told = Instant::now();
        }
    }
    Ok(backtest.prediction())
}

/// Prints each change as it comes, until it is interrupted.
pub(crate) fn shadow(options: &GlobalOptions, arguments: &Backtest, out: Output) -> Result<Status> {
    let since = arguments.since.unwrap_or_else(|| SystemClock.now());
    let (mut backtest, _) = arguments.begin(options, Some(since))?;
    let stop = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signal = Box::pin(stop.block_on(async { super::serve::stop_signal() })?);
    note(&format!("following the log from {since:.0}; interrupt for the totals"));
    loop {
        let changes = backtest.advance()?;
        changes
            .iter()
            .flatten()
            .try_for_each(|change| out.show(change, || describe_change(change)).map(drop))?;
        let pause = if changes.is_some() { Duration::ZERO } else { POLL };
        if stop.block_on(async { tokio::time::timeout(pause, &mut signal).await }).is_ok() {
            let prediction = backtest.prediction();
            out.show(&prediction, || describe(&prediction))?;
            return Ok(Status::passed(prediction.changes.is_empty()));
        }
    }
}

pub(super) fn describe(prediction: &Prediction) -> Vec<String> {
    let Prediction {
        policy_version,
        judged,
        newly_denied,
        newly_allowed,
        newly_pending,
        fewer_people,
        without_token,
        unknown,
        ..
    } = prediction;
    let mut lines = describe_declared(&prediction.declared);
    if !lines.is_empty() {
        lines.insert(0, "against the active policy:".into());
    }
    lines.extend(prediction.changes.iter().flat_map(describe_change));
    lines.push(format!(
        "{policy_version:.12} judged {judged} decisions: {newly_denied} newly denied, {newly_allowed} newly allowed, \
         {newly_pending} newly needing a person"
    ));
    lines.extend(
        (*fewer_people > 0).then(|| format!("{fewer_people} would need fewer people, or others")),
    );
    lines.extend(describe_skipped("not judged", &prediction.skipped));
    lines.extend(
        (*without_token > 0)
            .then(|| format!("not judged: {without_token} whose token it would not have given")),
    );
    lines.extend((*unknown > 0).then(|| format!("unknown: {unknown} that depend on whether a value was vouched, which the log cannot say")));
    lines
}

fn describe_change(
    Change { kind, tool, was, would_be, people, count, examples, .. }: &Change,
) -> Vec<String> {
    let kind = match kind {
        ChangeKind::NewlyAllowed => "newly allowed",
        ChangeKind::NewlyDenied => "newly denied",
        ChangeKind::NewlyPending => "newly needing a person",
        ChangeKind::FewerPeople => "needing fewer people",
    };
    let examples = examples.iter().map(|example| {
        let [user, arguments] =
            [text(&example.user), text(&example.arguments)].map(Option::unwrap_or_default);
        format!("  record {}: {user} {arguments:.200}", example.seq)
    });
    let [was, would_be] = people.clone().unwrap_or([was.to_string(), would_be.to_string()]);
    [format!("{kind}: {count} of {tool}, from {was} to {would_be}")]
        .into_iter()
        .chain(examples)
        .collect()
}
