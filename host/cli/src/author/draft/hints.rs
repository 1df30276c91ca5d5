//! Guesses from names and annotations. A wrong one must cost a question, never a free call.

use heck::ToSnakeCase;
use oncegate::{Action, Risk};
use oncegate_json::Value;

use super::Definition;
use super::shape::{Kind, Shape};

const READS: &str = "get list read search find lookup show describe view count retrieve inspect";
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
const RUNS_ANYTHING: &str = "command cmd script sql shell bash javascript python graphql argv";
const NAMES_A_TOOL: &str = "tool tool_name function function_name tool_calls";
const URLS: &str = "url urls uri uris href link endpoint webhook";
const SECRETS: &str = "password passwd pwd passphrase passcode secret token apikey api_key \
    private_key access_key credential credentials card_number cvv cvc pin ssn otp authorization";
const NOT_SECRETS: &str = "page next continuation cursor sync max id name type count limit symbol";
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

pub(super) fn tool(tool: &Definition<'_>, trusts_annotations: bool) -> Guess {
    let name = tool.name.to_snake_case();
    let hint = |key| tool.whole.get("annotations").and_then(|annotations| annotations.get(key));
    let says = |key, value| hint(key) == Some(&Value::Bool(value));
    let (verb, noun) = name.split_once('_').unwrap_or((&name, ""));
    let opening = tool.description.split_whitespace().next().unwrap_or_default().to_lowercase();
    let changing = |text: &str| {
        CHANGES.iter().find_map(|(action, words)| Some((*action, mentions(text, words)?)))
    };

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

    let secret = secret_word(&name, tool.description).filter(|_| action == Action::Read);
    let reason = match secret {
        Some(word) => format!("It reads, but `{word}` suggests that it hands out secrets."),
        None => reason,
    };

    let starts_with_verb = mentions(verb, READS).is_some() || changing(verb).is_some();
    let resource = if starts_with_verb && !noun.is_empty() { noun } else { &name };
    Guess {
        action,
        risk: match action {
            Action::Read if secret.is_some() => Risk::High,
            Action::Read => Risk::Low,
            Action::Delete | Action::Execute => Risk::Critical,
            Action::Write | Action::Send => Risk::High,
        },
        resource: if resource.is_empty() { tool.name.into() } else { format!("{resource:.60}") },
        reason,
    }
}

fn secret_word(name: &str, description: &str) -> Option<&'static str> {
    let is_other_token =
        |word: &&str| word.starts_with("token") && mentions(name, OTHER_TOKENS).is_some();
    // Later sentences tend to say what the tool needs, not what it returns.
    let opening = description.split(['.', '\n']).next().unwrap_or_default().to_snake_case();
    let named = mentions(name, HOLDS_SECRETS).filter(|word| !is_other_token(word));
    named.or_else(|| mentions(&opening, DESCRIBES_SECRETS))
}

/// Why a string by this name lets a tool do anything, if it does.
pub(super) fn why_wide(tool: &Definition<'_>, name: &str, shape: &Shape) -> Option<&'static str> {
    let name = name.to_snake_case();
    let about = format!("{} {} {}", tool.name, tool.description, shape.description).to_snake_case();
    let is_about = |words| mentions(&about, words).is_some();
    if !matches!(shape.kind, Kind::Text) || shape.values.is_some() {
        None
    } else if mentions(&name, RUNS_ANYTHING).is_some()
        || mentions(&name, "query statement").is_some()
            && is_about("sql sqlite postgres mysql database db graphql cypher select")
        || mentions(&name, "code expression source").is_some()
            && is_about("exec execute executes run runs eval evaluate evaluates")
    {
        Some("it looks like a command, a query or code")
    } else if NAMES_A_TOOL.split(' ').any(|word| word == name) {
        Some("it looks like the name of another tool")
    } else if mentions(&name, URLS).is_some() || mentions(&shape.format, "uri url iri").is_some() {
        Some("it looks like a URL; { type = \"url\", hosts = [\"example.com\"] } would narrow it")
    } else {
        None
    }
}

pub(super) fn is_secret(name: &str, shape: &Shape) -> bool {
    let name = name.to_snake_case();
    let is_named_so = mentions(&name, SECRETS).is_some() && mentions(&name, NOT_SECRETS).is_none();
    let can_hide = !matches!(shape.kind, Kind::Boolean) && shape.values.is_none();
    can_hide && (is_named_so || shape.format == "password")
}

/// How the author could tighten a field.
pub(super) fn advice(name: &str, shape: &Shape) -> Option<&'static str> {
    let name = format!("{}_{}", name.to_snake_case(), shape.format.to_snake_case());
    let is_text = matches!(shape.kind, Kind::Text) && shape.values.is_none();
    let is_number = matches!(shape.kind, Kind::Integer | Kind::Number);
    let advice = [
        (
            "amount price cost total fee payment salary cents budget",
            is_text || is_number,
            match shape.kind {
                Kind::Integer => {
                    "Likely money. Cap it with type = \"money\", as = \"minor\" if it is in cents, currency, max_per_call and budgets."
                }
                _ => {
                    "Likely money. Cap it with type = \"money\", currency, max_per_call and budgets."
                }
            },
        ),
        ("currency", is_text, "Likely a currency. Tighten it with type = \"currency\"."),
        (
            "path paths file files filename dir directory folder cwd",
            is_text,
            "Likely a path. Confine it with type = \"path\", under and none_of.",
        ),
        (
            "email emails to cc bcc",
            is_text,
            "Likely an email address. Confine it with type = \"email\" and domains.",
        ),
        (
            "recipient recipients payee iban account address phone destination",
            is_text,
            "Likely an address. List the known ones with type = \"token\" and ask_unless.",
        ),
    ];
    let fitting = advice.iter().find(|(words, fits, _)| *fits && mentions(&name, words).is_some());
    fitting.map(|(_, _, advice)| *advice)
}

/// The first of `words` that stands whole in `snake_case`.
pub(super) fn mentions(snake_case: &str, words: &'static str) -> Option<&'static str> {
    let padded = format!("_{snake_case}_");
    words.split_whitespace().find(|word| padded.contains(&format!("_{word}_")))
}
