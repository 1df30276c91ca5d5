//! Guesses from the names of a tool's arguments.

use heck::ToSnakeCase;

use super::Definition;
use super::shape::{Kind, Shape};
use super::words::mentions;

const RUNS_ANYTHING: &str = "command cmd script sql shell bash javascript python graphql argv";
const NAMES_A_TOOL: &str = "tool tool_name function function_name tool_calls";
const URLS: &str = "url urls uri uris href link endpoint webhook";
const SECRETS: &str = "password passwd pwd passphrase passcode secret token apikey api_key \
    private_key access_key credential credentials card_number cvv cvc pin ssn otp authorization";
const NOT_SECRETS: &str = "page next continuation cursor sync max id name type count limit symbol";
/// After a secret's word, these still name the secret itself.
const OF_A_SECRET: &str = "key value code confirmation confirm header string text json base64 1 2";
const OF_COINS: &str = "transfer swap mint burn stake bridge coin crypto erc20 erc721 nft wallet \
    contract chain liquidity trade sell buy from to input output base quote";
const OF_SIGN_IN: &str = "access auth api bearer refresh session oauth bot user admin login jwt";
const PATHS: &str = "path paths file files filename filenames filepath filepaths pathname dir dirs \
    directory directories folder folders cwd";
const OUTPUTS: &str = "output out outfile dest destination target local";
/// An argument that starts with one of these makes a read do more.
const EFFECTS: &str = "save write export download store overwrite delete remove purge mark \
    consume acknowledge send forward notify callback";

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

/// An approver is not shown a secret, so a name that only mentions one, as `token_address` does, is none.
pub(super) fn is_secret(tool: &Definition<'_>, name: &str, shape: &Shape) -> bool {
    let name = name.to_snake_case();
    let names_itself = |word: &str| {
        let after = name.rsplit_once(word).map_or("", |(_, after)| after);
        after.split('_').all(|later| later.is_empty() || mentions(later, OF_A_SECRET).is_some())
    };
    let about = format!("{}_{name}", tool.name.to_snake_case());
    let is_coin = mentions(&about, OF_COINS).is_some() && mentions(&name, OF_SIGN_IN).is_none();
    let is_named_so = mentions(&name, NOT_SECRETS).is_none()
        && SECRETS.split_whitespace().any(|word| {
            mentions(&name, word).is_some() && names_itself(word) && !(word == "token" && is_coin)
        });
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
        (PATHS, is_text, "Likely a path. Confine it with type = \"path\", under and none_of."),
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

/// Whether it seems to name a file or a folder, and so must keep clear of those that hold secrets.
pub(super) fn is_path(name: &str, shape: &Shape) -> bool {
    let words = format!("{}_{}", name.to_snake_case(), shape.format.to_snake_case());
    let opening = format!("{:.40}", shape.description).to_snake_case();
    let says_so = mentions(&words, PATHS).or(mentions(&opening, "path paths filename")).is_some();
    matches!(shape.kind, Kind::Text) && shape.values.is_none() && says_so
}

/// The argument by which a tool that seems to read can write or send, if it has one.
pub(super) fn with_effect(shape: &Shape) -> Option<&str> {
    let Kind::Object(members, _) = &shape.kind else { return None };
    members.iter().find_map(|(name, member)| {
        let words = name.to_snake_case();
        let first = words.split('_').next().unwrap_or_default();
        let described = member.shape.description.to_snake_case();
        let is_output = mentions(&words, OUTPUTS).is_some()
            || mentions(&described, "save saved saves write written download_to").is_some();
        let has_effect = mentions(first, EFFECTS).is_some()
            || mentions(&words, "outfile dest email_to").is_some()
            || is_output && is_path(name, &member.shape);
        if has_effect { Some(&**name) } else { with_effect(&member.shape) }
    })
}
