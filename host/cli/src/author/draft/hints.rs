//! Guesses from names and annotations. A wrong one must cost a question, never a free call.

use heck::ToSnakeCase;
use oncegate::{Action, Risk};
use oncegate_json::Value;

use super::shape::Shape;
use super::words::mentions;
use super::{Definition, argument_hints};

pub(super) const READS: &str =
    "get list read search find lookup show describe view count retrieve inspect";
/// In the order in which they win.
const CHANGES: [(Action, &str); 4] = [
    (Action::Execute, "exec execute run eval evaluate invoke shell bash spawn launch deploy"),
    (Action::Delete, "delete remove drop destroy purge erase clear revoke truncate kill wipe pop"),
    (Action::Send, "send post publish notify invite share reply forward transfer pay upload"),
    (
        Action::Write,
        "write create add set update edit modify change move rename insert save put patch mark \
         reset replace cancel book buy refund approve merge commit push apply lock unlock grant \
         generate rotate renew refresh start stop restart claim consume archive and or then",
    ),
];
/// A tool with one of these in its name may hand out secrets, even if it only reads.
const HOLDS_SECRETS: &str = "env envs environ environment getenv printenv dotenv envvars secret \
    secrets credential credentials creds password passwords passwd passphrase token tokens apikey \
    apikeys api_key api_keys private_key private_keys access_key access_keys ssh_key ssh_keys \
    signing_key keychain keyring cookie cookies kubeconfig connection_string connection_uri \
    mnemonic seed_phrase otp totp";
/// Beside these, a token is a piece of text or a coin.
const OTHER_TOKENS: &str = "count usage limit price prices balance balances symbol design";
const DESCRIBES_SECRETS: &str = "environment_variable environment_variables env_vars secret_value \
    secret_values secrets passwords private_key";

/// What a tool probably does, and the reason to think so.
pub(super) struct Guess {
    pub(super) action: Action,
    pub(super) risk: Risk,
    pub(super) resource: String,
    pub(super) reason: String,
}

pub(super) fn tool(tool: &Definition<'_>, arguments: &Shape, trusts_annotations: bool) -> Guess {
    // The name of a namespace comes before the verb.
    let in_namespace = tool.whole.get("name").and_then(Value::as_str).unwrap_or(&tool.name);
    let name = in_namespace.to_snake_case();
    let hint = |key| tool.whole.get("annotations").and_then(|annotations| annotations.get(key));
    let says = |key, value| hint(key) == Some(&Value::Bool(value));
    let (verb, noun) = name.split_once('_').unwrap_or((&name, ""));
    let opening = tool.description.split_whitespace().next().unwrap_or_default().to_lowercase();

    // Later in a name such a word is often a noun, as in `get_commit`. At its start it is not.
    let starts_with_harm = matches!(changing(verb), Some((Action::Delete | Action::Send, _)))
        || mentions(verb, "write update set").is_some();
    let is_trusted_to_read = trusts_annotations && says("readOnlyHint", true) && !starts_with_harm;

    let (action, reason) = if is_trusted_to_read {
        (Action::Read, "Its server marks it with readOnlyHint, which you chose to trust.".into())
    } else if let Some((action, word)) = changing(&name) {
        let despite = if says("readOnlyHint", true) { ", despite its readOnlyHint" } else { "" };
        (action, format!("Its name says `{word}`{despite}."))
    } else if says("destructiveHint", true) && !says("readOnlyHint", true) {
        (Action::Write, "Its server marks it with destructiveHint.".into())
    } else if says("readOnlyHint", false) {
        (Action::Write, "Its server sets readOnlyHint to false.".into())
    } else if let Some((action, word)) = changing(opening.trim_end_matches('s')) {
        (action, format!("Its description starts with `{word}`."))
    } else if says("openWorldHint", true) {
        (
            Action::Send,
            "Its server marks it with openWorldHint: arguments leave for elsewhere.".into(),
        )
    } else if mentions(verb, READS).is_some() {
        (Action::Read, format!("Its name starts with `{verb}`. That is only a hint: check it."))
    } else if says("readOnlyHint", true) {
        let advice = "If you trust that, set action = \"read\" and risk = \"low\", or draft with \
            --trust-annotations.";
        (Action::Write, format!("Its server marks it with readOnlyHint. {advice}"))
    } else {
        (Action::Write, "Nothing says what it does, so it is taken to change things.".into())
    };

    let starts_with_verb = mentions(verb, READS).is_some() || changing(verb).is_some();
    let resource = if starts_with_verb && !noun.is_empty() { noun } else { &name };
    let resource = if resource.is_empty() { &tool.name } else { resource };
    Guess::new(tool, arguments, action, reason, resource)
}

impl Guess {
    /// A read passes only if nothing else about the tool speaks against it.
    pub(super) fn new(
        tool: &Definition<'_>,
        arguments: &Shape,
        action: Action,
        reason: String,
        resource: &str,
    ) -> Self {
        let risk = match action {
            Action::Read => Risk::Low,
            Action::Delete | Action::Execute => Risk::Critical,
            Action::Write | Action::Send => Risk::High,
        };
        let guess = Self { action, risk, resource: format!("{resource:.60}"), reason };
        if action != Action::Read {
            return guess;
        }
        if let Some(name) = argument_hints::with_effect(arguments) {
            let reason =
                format!("It seems to read, but `{name}` suggests that it changes something.");
            return Self { action: Action::Write, risk: Risk::High, reason, ..guess };
        }
        if let Some(word) = secret_word(&tool.name.to_snake_case(), tool.description) {
            let reason = format!("It reads, but `{word}` suggests that it hands out secrets.");
            return Self { risk: Risk::High, reason, ..guess };
        }
        guess
    }
}

/// The change that a word of `snake_case` speaks of, with that word.
pub(super) fn changing(snake_case: &str) -> Option<(Action, &'static str)> {
    CHANGES.iter().find_map(|(action, words)| Some((*action, mentions(snake_case, words)?)))
}

fn secret_word(name: &str, description: &str) -> Option<&'static str> {
    let is_other_token =
        |word: &&str| word.starts_with("token") && mentions(name, OTHER_TOKENS).is_some();
    // Later sentences tend to say what the tool needs, not what it returns.
    let opening = description.split(['.', '\n']).next().unwrap_or_default().to_snake_case();
    let named = mentions(name, HOLDS_SECRETS).filter(|word| !is_other_token(word));
    named.or_else(|| mentions(&opening, DESCRIBES_SECRETS))
}
