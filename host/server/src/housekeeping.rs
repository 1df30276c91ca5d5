//! What a server does by itself, so that no rotation needs a restart.

use std::sync::Arc;
use std::time::{Duration, Instant};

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
            let checkpoint = is_due.then(|| app.gate.checkpoint().err()).flatten();
            let revocations = is_due.then(|| app.gate.finish_revocations().err()).flatten();
            let errors = [
                revocations,
                app.gate.reload_signing_key().err(),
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
        let look =
            app.with_gate(move |gate| Ok((gate.compile_upcoming(&mut last_tried), last_tried)));
        let Ok((compiled, tried)) = look.await else { continue };
        last_tried = tried;
        if let Err(error) = compiled {
            tracing::debug!(event = "upcoming_policy_not_loaded", %error);
        }
    }
}
