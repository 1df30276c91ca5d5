//! The keys and the invitation that a gate gets when it is first served.

use std::path::Path;

use anyhow::Result;
use oncegate::{Gate, Identity, PolicySource, Role};
use oncegate_server::Server;

use crate::options::account;
use crate::output::table;

/// In the gate's directory.
const FILE: &str = "first-run.txt";
const EXAMPLE_CALL: &str = r#"{"tool": "create_refund", "arguments": {"order_id": "0018", "amount": 18, "currency": "CNY"}}"#;

/// All of it is secret.
#[derive(Default)]
pub(super) struct FirstRun {
    pub(super) keys: Vec<(Identity, String)>,
    pub(super) invitation: Option<String>,
    pub(super) curl: Option<String>,
}

impl FirstRun {
    /// Makes keys unless callers have a way in, and an invitation unless people have one.
    pub(super) fn make(gate: &Gate, server: &Server) -> Result<Self> {
        let mut first = Self::default();
        if needs_keys(gate)? {
            let mut agent = Identity::new("agent", [Role::Agent]);
            agent.user = Some(account());
            agent.permissions = vec!["*:*".into()];
            let operator = Identity::new("operator", [Role::Operator, Role::Auditor]);
            let app = Identity::new("app", [Role::Issuer, Role::Executor]);
            for identity in [operator, app, agent] {
                let key = gate.admin().add_key(&identity, None)?.key;
                first.keys.push((identity, key));
            }
        }
        if let [(_, operator), _, (_, agent)] = &first.keys[..] {
            let url = server.url();
            let is_example =
                gate.admin().status()?.policy_version == PolicySource::example().version();
            first.curl = Some(if is_example {
                format!(
                    "curl {url}/v1/propose -H 'Authorization: Bearer {agent}' -d '{EXAMPLE_CALL}'"
                )
            } else {
                format!("curl {url}/v1/status -H 'Authorization: Bearer {operator}'")
            });
        }
        if needs_invitation(gate)? {
            let owner = Identity::new(account(), [Role::Approver, Role::Operator, Role::Auditor]);
            let code = gate.admin().invite(&owner)?.code;
            first.invitation = Some(format!("{}/enrol#{code}", server.origin()));
        }
        Ok(first)
    }

    /// For output that is likely to be a log: the secrets go to a private file in `dir`, and the
    /// lines that are returned only say so.
    pub(super) fn make_in_file(gate: &Gate, server: &Server, dir: &Path) -> Result<Vec<String>> {
        if !needs_keys(gate)? && !needs_invitation(gate)? {
            return Ok(Vec::new());
        }
        let file = dir.join(FILE);
        let earlier = std::fs::read_to_string(&file).unwrap_or_default();
        // No key is made that nobody could get.
        if let Err(cause) = oncegate::write_secret(&file, earlier.as_bytes(), true) {
            let advice = "make them with `oncegate key add` and `oncegate person invite`";
            return Ok(section("No first keys were made:", [format!("{cause}; {advice}")]));
        }
        let text = Self::make(gate, server)?.lines().join("\n") + "\n" + &earlier;
        oncegate::write_secret(&file, text.as_bytes(), true)?;
        let title = "The first keys and invitation are in this file; delete it once you have them:";
        Ok(section(title, [file.display().to_string()]))
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let rows = self.keys.iter().map(|(identity, key)| {
            let roles = Vec::from_iter(identity.roles.iter().map(|role| role.as_str()));
            [roles.join(", "), key.clone()]
        });
        let passkey = "Create your passkey, to approve calls (the link works once):";
        [
            section("First keys, shown only this once:", table(rows)),
            section(passkey, self.invitation.clone()),
            section("Try it:", self.curl.clone()),
        ]
        .concat()
    }
}

/// Nothing, if it has no body.
pub(super) fn section(title: &str, body: impl IntoIterator<Item = String>) -> Vec<String> {
    let body = Vec::from_iter(body.into_iter().map(|line| format!("  {line}")));
    if body.is_empty() { body } else { [vec![String::new(), title.into()], body].concat() }
}

fn needs_keys(gate: &Gate) -> Result<bool> {
    let identity = &gate.settings().identity;
    Ok(identity.jwks_url.is_none()
        && identity.workloads.is_empty()
        && gate.admin().keys()?.is_empty())
}

fn needs_invitation(gate: &Gate) -> Result<bool> {
    Ok(gate.settings().identity.client_id.is_none() && gate.admin().people()?.is_empty())
}
