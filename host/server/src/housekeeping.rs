//! What a server does by itself, so that no rotation needs a restart.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oncegate::Gate;

use crate::App;

const EVERY: Duration = Duration::from_secs(2);

pub(crate) async fn run(app: Arc<App>) {
    let (mut last_errors, mut signed_at) = (Vec::new(), Instant::now());
    let checkpoint_every = Duration::from_secs(app.gate.settings().audit.checkpoint_seconds.into());
    loop {
        tokio::time::sleep(EVERY).await;
        app.admission.forget_idle();
        app.upstreams.close_idle();
        let is_due = signed_at.elapsed() >= checkpoint_every;
        if is_due {
            signed_at = Instant::now();
        }
        let app = app.clone();
        let errors = crate::blocking(move || {
            app.upstreams.close_ended_tasks();
            let tls = app.tls.as_ref().map(|tls| tls.reload(app.gate.settings(), &app.dir));
            let checkpoint = is_due.then(|| app.gate.audit().checkpoint().err()).flatten();
            let revocations = is_due.then(|| app.gate.finish_revocations().err()).flatten();
            let errors = [
                app.gate.admin().note_keys_used(&app.identities.uses.take_new()).err(),
                revocations,
                app.gate.admin().reload_signing_key().err(),
                tls.and_then(Result::err),
                checkpoint,
            ];
            Ok(errors.into_iter().flatten().map(|error| error.to_string()).collect::<Vec<_>>())
        });
        let errors = errors.await.unwrap_or_default();
        for error in errors.iter().filter(|error| !last_errors.contains(*error)) {
            tracing::error!(event = "housekeeping_failed", error);
        }
        last_errors = errors;
    }
}

/// Compiles each module that is announced, so that no call waits for that once it is active.
pub(crate) async fn compile_ahead(app: Arc<App>) {
    let mut last_tried = None;
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let look = app.with_gate(move |gate| {
            Ok((gate.admin().compile_upcoming(&mut last_tried), last_tried))
        });
        let Ok((compiled, tried)) = look.await else { continue };
        last_tried = tried;
        if let Err(error) = compiled {
            tracing::debug!(event = "upcoming_policy_not_loaded", %error);
        }
    }
}

pub(crate) async fn prune(app: Arc<App>) {
    loop {
        tokio::time::sleep(5 * EVERY).await;
        // Commits prune whatever this leaves.
        if let Err(error) = app.with_gate(|gate| gate.admin().prune()).await {
            tracing::debug!(event = "not_pruned", %error);
        }
    }
}

/// Indexes the log as it grows, and archives it if the settings say so.
pub(crate) async fn keep_log(app: Arc<App>) {
    let (audit, holder) = (&app.gate.settings().audit, rand::random());
    let every = Duration::from_secs(audit.archive_every_seconds.into());
    let (mut due, mut last_error) = (Instant::now(), None);
    loop {
        let mut kept = app.with_gate(|gate| gate.audit().index_audit()).await;
        if let (Some(age), true) = (audit.archive_after_seconds, Instant::now() >= due) {
            due = Instant::now() + every;
            let dir = app.dir.clone();
            kept =
                app.with_gate(move |gate| archive(gate, &dir, age, holder).map(|()| false)).await;
        }
        let error = kept.as_ref().err().map(ToString::to_string);
        if error.is_some() && error != last_error {
            tracing::error!(event = "housekeeping_failed", error);
        }
        last_error = error;
        if !kept.unwrap_or(false) {
            tokio::time::sleep(EVERY).await;
        }
    }
}

/// Replicas take turns, since each run would make another's begin its segment again.
fn archive(gate: &Gate, dir: &Path, age_seconds: u32, holder: u64) -> oncegate::Result<()> {
    let audit = &gate.settings().audit;
    if gate.admin().follow_audit("the archive", holder, 0, audit.archive_every_seconds)?.is_none() {
        return Ok(());
    }
    let is_new = gate.audit().archive_extent()?.is_none_or(|(_, length)| length == 0);
    let to =
        audit.archive_to.as_ref().filter(|_| is_new).map(|to| {
            if to.contains("://") { to.clone() } else { dir.join(to).display().to_string() }
        });
    let archived =
        gate.audit().archive(gate.now().plus_seconds(-i64::from(age_seconds)), to.as_deref())?;
    if archived.records > 0 {
        tracing::info!(
            event = "archived",
            records = archived.records,
            segments = archived.segments
        );
    }
    Ok(())
}
