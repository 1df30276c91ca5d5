//! The routes that a module declares, as extras named `route`.

use oncegate_core::{Diagnostic, Manifest, Route};
use serde::Deserialize;

use crate::contract::guest;
use crate::{Fault, LoadError};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declared {
    tool: String,
    http: Route,
}

/// A route that cannot work is a fault of the configuration, whichever module read that.
pub(crate) fn add(
    manifest: &mut Manifest,
    extras: &[guest::Extra],
    config: &str,
) -> Result<(), LoadError> {
    let mut errors = Vec::new();
    for extra in extras.iter().filter(|extra| extra.name == "route") {
        let declared = serde_json::from_str::<Declared>(&extra.value);
        let declared =
            declared.map_err(|error| breach(format!("a route that cannot be read: {error}")))?;
        let Declared { tool, http } = declared;
        if !manifest.tools.contains_key(&tool) || manifest.routes.of(&tool).is_some() {
            return Err(breach("a route for a tool that it lacks, or two for one tool".into()));
        }
        let apis =
            manifest.task_rules.get(&tool).map(|rule| rule.targets.iter().cloned().collect());
        let path = http.path.clone();
        if let Err(fault) = manifest.routes.add(&tool, http, apis.unwrap_or_default()) {
            let bytes = place_of(&path, &tool, config);
            errors.push(Diagnostic {
                message: fault.message,
                help: fault.help.map(Into::into),
                bytes,
            });
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(LoadError::Config(errors)) }
}

/// The host cannot read a configuration, so this is where the path first stands after the tool's name.
fn place_of(path: &str, tool: &str, config: &str) -> Option<std::ops::Range<usize>> {
    let name = config.find(&format!("{tool}]")).or_else(|| config.find(tool))?;
    let start = name + config.get(name..)?.find(path)?;
    Some(start..start + path.len())
}

fn breach(what: String) -> LoadError {
    LoadError::Module(Fault::Module(format!("the module returned {what:.300}")))
}
