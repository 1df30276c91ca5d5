//! The limits on names, callers and identities.

use oncegate_core::{Action, Caller, Identity, Permission, Role};

use crate::base::{Error, Result};

const NAME_BYTES_MAX: usize = 256;
const GROUPS_MAX: usize = 256;
/// Of all permissions and attributes together, since each call records them.
const CALLER_BYTES_MAX: usize = 32 << 10;

/// Says what is wrong with an identity, if anything.
pub fn check_identity(identity: &Identity) -> Result<()> {
    let check = || {
        check_name("name", &identity.name)?;
        check_name("user", identity.person())?;
        check_groups(&identity.groups)?;
        identity.agents.iter().try_for_each(|agent| check_name("agent", agent))?;
        if !identity.agents.is_empty() && !identity.has_ceiling() {
            return Err("only an executor or an issuer can be limited to certain agents".into());
        }
        identity.targets.iter().try_for_each(|target| check_name("target", target))?;
        let has_layer = identity.layer.is_some();
        if has_layer != identity.has(&[Role::LayerOperator])
            || !has_layer && !identity.targets.is_empty()
        {
            return Err(
                "a layer and its targets are for an operator's key: `--role operator --layer NAME`"
                    .into(),
            );
        }
        if has_layer
            && identity
                .roles
                .iter()
                .any(|role| ![Role::LayerOperator, Role::Auditor].contains(role))
        {
            return Err("a layer's key can also be an auditor's, and holds no other role".into());
        }
        if identity.roles.is_empty() {
            return Err("a credential needs at least one role".into());
        }
        match identity.agent() {
            Some(_) if identity.roles != [Role::Agent].into() => {
                Err("an agent's credential holds no other role; make a second one".into())
            }
            Some(caller) => check_caller(&caller),
            None => Ok(()),
        }
    };
    check().map_err(Error::Invalid)?;
    identity.layer.as_deref().map(check_layer).transpose()?;
    identity.permissions.iter().try_for_each(|permission| check_permission(permission))
}

pub(crate) fn check_layer(name: &str) -> Result<()> {
    let is_plain =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
    if (1..=64).contains(&name.len()) && name.bytes().all(is_plain) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "`{name:.64}` cannot name a layer; use up to 64 lower-case letters, digits, `-` and `_`"
    )))
}

/// Refuses a permission that could match no tool.
pub fn check_permission(permission: &str) -> Result<()> {
    match Permission::parse(permission) {
        Some(Permission { action, .. }) if action == "*" || action.parse::<Action>().is_ok() => {
            Ok(())
        }
        _ => Err(Error::Invalid(format!(
            "`{permission:.64}` is not ACTION:RESOURCE, such as read:orders; an action is read, write, send, delete, execute or *"
        ))),
    }
}

/// Says what is wrong with a name, if anything.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    if name.trim().is_empty() {
        Err(format!("the {what} is empty"))
    } else if name.len() > NAME_BYTES_MAX {
        Err(format!("the {what} is longer than {NAME_BYTES_MAX} bytes"))
    } else {
        Ok(())
    }
}

pub(crate) fn check_groups(groups: &[String]) -> Result<(), String> {
    if groups.len() > GROUPS_MAX {
        return Err(format!("an approver is in at most {GROUPS_MAX} groups"));
    }
    groups.iter().try_for_each(|group| check_name("group", group))
}

pub(crate) fn check_caller(caller: &Caller) -> Result<(), String> {
    check_name("user", &caller.user)?;
    check_name("agent", &caller.agent)?;
    let attributes = caller.attributes.iter().flat_map(|(name, value)| [name, value]);
    let bytes: usize = caller.permissions.iter().chain(attributes).map(|text| text.len() + 1).sum();
    if bytes > CALLER_BYTES_MAX {
        return Err(format!(
            "the permissions and attributes are larger than {CALLER_BYTES_MAX} bytes"
        ));
    }
    Ok(())
}

pub(crate) fn check_context(
    context: &std::collections::BTreeMap<String, String>,
) -> Result<(), String> {
    const ENTRIES_MAX: usize = 16;
    const BYTES_MAX: usize = 4096;
    let bytes: usize = context.iter().map(|(name, text)| name.len() + text.len()).sum();
    if context.len() > ENTRIES_MAX || bytes > BYTES_MAX {
        return Err(format!(
            "the context has more than {ENTRIES_MAX} entries or {BYTES_MAX} bytes"
        ));
    }
    context.keys().try_for_each(|name| check_name("name of a context entry", name))
}

/// Someone's reason in their own words, unless it is blank.
pub(crate) fn checked_reason(reason: Option<&str>) -> Result<Option<String>> {
    const BYTES_MAX: usize = 2048;
    match reason.map(str::trim).filter(|reason| !reason.is_empty()) {
        Some(reason) if reason.len() > BYTES_MAX => {
            Err(Error::Invalid(format!("the reason is longer than {BYTES_MAX} bytes")))
        }
        reason => Ok(reason.map(Into::into)),
    }
}
