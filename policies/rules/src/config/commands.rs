//! Finds rules that judge a command line by its characters. After `git status` a wildcard
//! also takes `&& touch x`, and a command that a list stops has endless other spellings.

use oncegate_guest::Diagnostic;
use oncegate_guest::field::{Field, Kind};

use super::reader::Item;
use super::types::Expanded;

const FIELD_NAMES: &str = "command commands cmd cmdline commandline script shell bash sql";
const PROGRAMS: &str = "apt apt-get awk aws az bash brew bun bundle cargo cat cd chmod chown cmake \
    composer cp curl dd deno docker dotnet echo env eslint eval find gcc gcloud gh git go gradle \
    grep head helm java jest jq kill kubectl less ls make mkdir mv mvn mysql node npm npx perl php \
    pip pip3 pnpm poetry powershell ps psql pwd pytest python python3 rg rm rsync ruby ruff scp \
    sed sh sort ssh sudo systemctl tail tar terraform touch tsc uv wc wget xargs yarn zsh";
const STATEMENTS: &str = "SELECT INSERT UPDATE DELETE DROP ALTER TRUNCATE EXPLAIN SHOW";

/// `executes` is whether the tool's action is `execute`.
pub(super) fn flaws(field: &Field, definition: &Expanded<'_>, executes: bool) -> Vec<Diagnostic> {
    let Expanded { type_name, options: table } = definition;
    let is_wide = matches!(*type_name, "command" | "sql");
    if !is_wide && !matches!(field.kind, Kind::Token { .. } | Kind::Text { .. }) {
        return Vec::new();
    }
    let name = table.owner.key.to_lowercase();
    let is_named_so =
        name.rsplit(['_', '-']).next().is_some_and(|word| is_among(FIELD_NAMES, word));
    let is_command = |text: &str| {
        is_wide || is_named_so || executes && text.contains(' ') || looks_like_command(text)
    };

    let mut doubtful = Vec::new();
    for key in ["one_of", "ask_unless", "none_of", "pattern"] {
        for entry in table.get(key).map(|list| list.entries()).unwrap_or_default() {
            let Ok(text) = entry.str() else { continue };
            let is_loose = match key {
                "pattern" => text.contains(".*") || text.contains(".+"),
                "none_of" => is_wide || is_named_so || text.contains([' ', '*']),
                // A pattern can keep the shell's operators out of what the wildcard takes.
                _ => {
                    matches!(field.kind, Kind::Token { pattern: None })
                        && text.contains('*')
                        && !text.starts_with('!')
                }
            };
            let as_glob = if key == "pattern" { text.replace(".*", "*") } else { text.into() };
            if is_loose && is_command(&as_glob) {
                doubtful.push(entry);
            }
        }
    }
    let flaw = |entry: Item<'_>| {
        let message = match entry.key {
            "none_of" => "this looks like a command, which has endless spellings that it misses",
            _ => "this looks like a command, and its wildcard also takes `&& anything else`",
        };
        entry.error(message).help(
            "list the whole commands that may pass, or use `type = \"shell\"`, which reads words",
        )
    };
    doubtful.into_iter().map(flaw).collect()
}

fn looks_like_command(text: &str) -> bool {
    let text = text.trim_start_matches(['*', '^', '(', '{', ' ']);
    let text = text.strip_prefix("Bash(").unwrap_or(text);
    let (program, rest) = text.split_at(text.find([' ', '*', ':', '|', ',', '(']).unwrap_or(0));
    let is_script = program.starts_with("./") && rest.starts_with(' ')
        || program.ends_with(".sh") && rest.starts_with([' ', '*'])
        || program.contains("/bin/") && !program.ends_with('/');
    let has_option = text.split(' ').skip(1).any(|word| {
        let name = word.trim_start_matches('-');
        name.len() < word.len() && name.starts_with(|c: char| c.is_ascii_alphabetic())
    });
    let has_subcommand = text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.strip_suffix(" *").is_some_and(|words| words.contains(' '));
    // `node:20*` and `aws.*` are more likely names with a prefix.
    let is_prefix = rest.starts_with(':') && !rest.starts_with(":*");
    is_among(PROGRAMS, program) && !is_prefix
        || is_among(STATEMENTS, program) && rest.starts_with(' ')
        || is_script
        || has_option
        || has_subcommand
        || text.contains("&&")
}

fn is_among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}
