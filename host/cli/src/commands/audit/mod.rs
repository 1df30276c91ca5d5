//! The commands that read, prove and erase the audit log.

mod list;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use oncegate::audit::{self, Export, Receipt, Skipped, Source, Trust, Verified};
use oncegate::{Time, read_text};
use oncegate_api::wire::{ErasureRequest, Nothing};
use oncegate_api::{self as api, Connection};
use serde_json::json;

use super::ids::Id;
use crate::options::{GlobalOptions, time};
use crate::output::{Output, Status, count, note};

const FILE_BYTES_MAX: usize = 64 << 20;

#[derive(Subcommand)]
pub(crate) enum AuditCommand {
    /// Print the records, oldest first; with --json, one a line
    List(list::List),
    /// Find the first record that has been changed, removed, inserted or moved
    Verify(Evidence),
    /// Verify the log, and run each decision again in the module that made it
    Replay(Evidence),
    /// Sign the log as it stands, and print the checkpoint
    Checkpoint,
    /// Print the public key that verifies checkpoints
    Key,
    /// Write the log and its policies to a folder, for an auditor
    Export {
        /// A new or empty folder
        folder: PathBuf,
    },
    /// Tell one intent's story; with --json, with its inclusion proofs
    Receipt {
        /// The intent's id, or a file that holds a receipt to check
        #[arg(value_name = "ID|FILE")]
        intent: String,
        #[command(flatten)]
        evidence: Evidence,
    },
    /// Move old records out of the ledger, into compressed segments
    Archive {
        /// All from before this time, such as 2026-01-01 or 90d
        #[arg(long, value_name = "TIME", value_parser = cutoff)]
        before: Time,
        /// A folder or s3://BUCKET/PREFIX; the ledger remembers it
        #[arg(long, value_name = "PLACE")]
        to: Option<String>,
    },
    /// Erase personal data for good; the log still verifies, and no budget is reset
    #[command(group = clap::ArgGroup::new("whose").required(true).args(["user", "before"]))]
    Erase {
        /// All that names this person, with their keys and passkeys
        #[arg(long)]
        user: Option<String>,
        /// All from before this time, such as 2026-01-01 or 90d
        #[arg(long, value_name = "TIME", value_parser = cutoff)]
        before: Option<Time>,
        /// Write the store's files anew at once, even if they are large; decisions wait for that
        #[arg(long)]
        rewrite_files: bool,
    },
}

#[derive(Args)]
pub(crate) struct Evidence {
    /// Read this export instead of a gate
    #[arg(value_name = "EXPORT")]
    export: Option<PathBuf>,
    /// The gate's key, or a file that holds it; needed where there is no gate to ask
    #[arg(long, value_name = "KEY|FILE")]
    public_key: Option<String>,
    /// A checkpoint that was kept elsewhere, which the log must extend
    #[arg(long = "checkpoint", value_name = "FILE")]
    checkpoints: Vec<PathBuf>,
}

pub(crate) fn run(options: &GlobalOptions, command: &AuditCommand, out: Output) -> Result<Status> {
    match command {
        AuditCommand::List(list) => list::run(&options.connect()?, list, out),
        AuditCommand::Verify(evidence) => {
            let (source, trust) = evidence.open(options, false)?;
            let verified = audit::verify(&*source, &trust)?;
            out.show(&verified, || vec![describe_verified(&verified)])
                .map(|_| Status::passed(verified.ok))
        }
        AuditCommand::Replay(evidence) => {
            let (source, trust) = evidence.open(options, false)?;
            let replayed = audit::replay(&*source, &trust, &options.author_settings()?)?;
            out.show(&replayed, || {
                let audit::Replayed { replayed: count, assertions, different, .. } = replayed;
                let differences = replayed.differences.iter().map(|difference| difference.message.clone());
                let totals = format!("ran {count} decisions again and verified {assertions} passkey signatures: {different} differ");
                differences.chain([describe_verified(&replayed.verified), totals]).chain(describe_skipped("not run", &replayed.skipped)).collect()
            })?;
            Ok(Status::passed(replayed.ok))
        }
        AuditCommand::Checkpoint => {
            let signed = options.connect()?.send::<api::SignCheckpoint>("", Nothing {})?;
            out.show(&signed, || signed.checkpoint.lines().map(Into::into).collect())
        }
        AuditCommand::Archive { before, to } => {
            let archived = options.open()?.audit().archive(*before, to.as_deref())?;
            let (records, segments) = (
                count(archived.records as usize, "record"),
                count(archived.segments as usize, "segment"),
            );
            out.show(&archived, || {
                vec![format!("moved {records} to {}, in {segments}", archived.place)]
            })
        }
        AuditCommand::Key => {
            let key = options.connect()?.send::<api::GetAuditKey>("", Nothing {})?;
            out.show(&key, || vec![key.public_key.clone()])
        }
        AuditCommand::Export { folder } => {
            let gate = options.connect()?;
            let public_key = gate.send::<api::SignCheckpoint>("", Nothing {})?.public_key;
            let records = audit::export(&gate, folder)?;
            out.show(
                &json!({"folder": folder, "records": records, "public_key": public_key}),
                || {
                    let folder = folder.display();
                    vec![
                        format!("wrote {records} records to {folder}; check them with:"),
                        format!("  oncegate audit replay {folder} --public-key {public_key}"),
                    ]
                },
            )
        }
        AuditCommand::Receipt { intent, evidence } => {
            let (receipt, trust) = match intent.parse::<Id>() {
                Ok(id) if !Path::new(intent).exists() => {
                    let id = match id.whole() {
                        Some(id) => id,
                        None => id.intent(&options.connect()?)?,
                    };
                    let (source, trust) = evidence.open(options, true)?;
                    (audit::receipt(&*source, id)?, trust)
                }
                _ => {
                    let text = read_text(Path::new(intent), FILE_BYTES_MAX, "a receipt")?;
                    (
                        serde_json::from_str::<Receipt>(&text).context("this is not a receipt")?,
                        evidence.trust(None)?,
                    )
                }
            };
            let records = receipt.verify(&trust)?;
            out.show(&receipt, || list::story(receipt.intent_id, &records, &receipt.checkpoint))
        }
        AuditCommand::Erase { user, before, rewrite_files } => {
            let erased = options.connect()?.send::<api::Erase>(
                "",
                ErasureRequest {
                    user: user.clone(),
                    before: *before,
                    rewrite_files: *rewrite_files,
                },
            )?;
            for file in &erased.originals {
                note(&format!(
                    "warning: the gate that this one is a backup of has the same data in {file}"
                ));
            }
            if !erased.still_mentioned_in.is_empty() {
                let records = Vec::from_iter(erased.still_mentioned_in.iter().map(u64::to_string));
                note(&format!(
                    "warning: the name stays in other people's calls or tasks, in the records {}",
                    records.join(", ")
                ));
            }
            if erased.erased == 0 && !rewrite_files {
                note(match user {
                    Some(_) => {
                        "warning: nothing was erased: no record names this person; check the spelling"
                    }
                    None => "warning: nothing was erased: no record that old has a personal part",
                });
            }
            out.show(&erased, || {
                vec![format!("erased the personal parts of {} records", erased.erased)]
            })
        }
    }
}

/// A time before which records are erased or moved. A slip between minutes and months would take them all.
fn cutoff(text: &str) -> Result<Time, &'static str> {
    let is_iso = text.starts_with(['P', 'p']);
    let mut units = text.split(|c: char| !c.is_alphabetic());
    if !is_iso && units.any(|unit| unit.eq_ignore_ascii_case("m")) {
        return Err(
            "`m` is ambiguous here; write `mo` for months, as in 6mo, or `min` for minutes",
        );
    }
    time(text)
}

impl Evidence {
    /// With `sign`, a gate first brings its checkpoint up to date.
    fn open(&self, options: &GlobalOptions, sign: bool) -> Result<(Box<dyn Source>, Trust)> {
        if let Some(folder) = &self.export {
            let trust = self.trust(None)?;
            return Ok((Box::new(Export::open(folder)?), trust));
        }
        let gate = options.connect()?;
        if sign {
            gate.send::<api::SignCheckpoint>("", Nothing {})?;
        }
        let trust = self.trust(Some(&gate))?;
        Ok((Box::new(gate), trust))
    }

    fn trust(&self, gate: Option<&Connection>) -> Result<Trust> {
        let read = |path: &Path| read_text(path, FILE_BYTES_MAX, "a key or a checkpoint");
        let mut trust = Trust::new(&match (&self.public_key, gate) {
            (Some(file), _) if Path::new(file).exists() => read(Path::new(file))?,
            (Some(key), _) => key.clone(),
            (None, Some(gate)) => gate.send::<api::GetAuditKey>("", Nothing {})?.public_key,
            (None, None) => anyhow::bail!(
                "give the gate's key with --public-key; `oncegate audit key` prints it"
            ),
        })?;
        for file in &self.checkpoints {
            let note = format!("{}\n", read(file)?.replace("\r\n", "\n").trim());
            ensure!(
                note.contains("\n\n\u{2014} "),
                "{} is not a checkpoint, as `oncegate audit checkpoint` prints it",
                file.display()
            );
            trust.checkpoints.push(note);
        }
        Ok(trust)
    }
}

fn describe_verified(Verified { records, signed, erased, fault, .. }: &Verified) -> String {
    match fault {
        Some(fault) => format!("the log does not verify: {}", fault.message),
        None => format!(
            "the log verifies: {records} records, {signed} under a signed checkpoint, {erased} erased"
        ),
    }
}

pub(super) fn describe_skipped(heading: &str, skipped: &Skipped) -> Vec<String> {
    let reasons = [
        (skipped.erased, "that have been erased"),
        (skipped.secrets, "that held a secret"),
        (skipped.not_canonical, "whose arguments were not kept"),
        (skipped.not_by_policy, "that were refused before a policy had its say"),
    ];
    reasons
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, reason)| format!("{heading}: {count} {reason}"))
        .collect()
}
