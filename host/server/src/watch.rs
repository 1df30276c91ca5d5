//! Activates a policy file whenever it changes.
//!
//! The file is read by its path again and again, so it does not matter how it was replaced. Half of
//! a TOML file is often a valid policy with fewer caps, and no wait can tell it from a whole one, so
//! a watched file must end with a mark.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use oncegate::{Digest, Error, Gate, PolicySource, Result};

use crate::App;

const END_MARK: &str = "# end of policy";
const EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct PolicyWatch {
    gate: Gate,
    layer: String,
    policy: PathBuf,
    module: Option<PathBuf>,
    /// What this process has last given the gate.
    handled: Digest,
    /// A module and its configuration change one after the other; both must have come to rest.
    last_seen: Digest,
}

impl PolicyWatch {
    /// A change made while no server ran takes effect now.
    pub(crate) fn start(gate: &Gate, dir: &Path) -> Result<Vec<Self>> {
        let mut watches = Vec::new();
        let mut waiting = Vec::new();
        for (layer, policy, module) in gate.settings().watched_layers() {
            let policy = dir.join(policy);
            let module = module.map(|module| dir.join(module));
            let source = read_watched(&policy, module.as_deref(), &gate.settings().limits)?;
            let (gate, version) = (gate.clone(), source.version());
            waiting.push(source.in_layer(layer));
            watches.push(Self {
                gate,
                layer: layer.into(),
                policy,
                module,
                handled: version,
                last_seen: version,
            });
        }
        // A layer's rules may name the tools of one that comes later.
        while let Some(first) = waiting.first() {
            match waiting.iter().position(|source| activate(gate, source).is_ok()) {
                Some(index) => drop(waiting.remove(index)),
                None => activate(gate, first)?,
            }
        }
        Ok(watches)
    }

    pub(crate) async fn run(mut self, app: Arc<App>) {
        let mut last_error = None;
        loop {
            tokio::time::sleep(EVERY).await;
            let mut watch = self.clone();
            let Ok((looked, watch)) = crate::blocking(move || Ok((watch.look(), watch))).await
            else {
                continue;
            };
            self = watch;
            let error = looked.err().map(|error| error.to_string());
            if error.is_some() && error != last_error {
                tracing::error!(event = "policy_watch_failed", layer = self.layer, error);
            }
            app.metrics
                .watch_failing
                .inc_by(i64::from(error.is_some()) - i64::from(last_error.is_some()));
            last_error = error;
        }
    }

    fn look(&mut self) -> Result<()> {
        let limits = &self.gate.settings().limits;
        let source =
            read_watched(&self.policy, self.module.as_deref(), limits)?.in_layer(&self.layer);
        let version = source.version();
        if std::mem::replace(&mut self.last_seen, version) == version && self.handled != version {
            activate(&self.gate, &source)?;
            self.handled = version;
        }
        Ok(())
    }
}

/// Reads a watched policy, unless it may be half written.
pub fn read_watched(
    policy: &Path,
    module: Option<&Path>,
    limits: &oncegate::settings::Limits,
) -> Result<PolicySource> {
    let source = PolicySource::read(policy, module, limits)?;
    // A pack is signed, so half of one is refused.
    if source.pack().is_none()
        && source.config().trim_end().lines().next_back().map(str::trim) != Some(END_MARK)
    {
        return Err(Error::Invalid(format!(
            "{} may be half written: a watched policy must end with the line `{END_MARK}`",
            policy.display()
        )));
    }
    Ok(source)
}

fn activate(gate: &Gate, source: &PolicySource) -> Result<()> {
    if gate.admin().follow_watched_policy(source)? {
        tracing::info!(event = "policy_activated", layer = source.layer(), version = %source.version());
    }
    Ok(())
}
