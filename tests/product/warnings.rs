//! A rule that can let through what it seems to stop does not load. One that is only stricter than it
//! looks loads with a warning.

use oncegate::Checker;
use oncegate_guest::{Call, Context, Policy};
use oncegate_rules::{NoExtension, Rules};

use crate::config::problems;
use crate::support::*;

const PROJECT: &str = "type = 'path', under = ['/project'], base = '/project'";

/// Each line of `rows` fills the `(_)` in a field's `options`. After the arrow stands a part of the
/// warning, or `!` and a part of the error, or `none`.
#[track_caller]
fn warns(options: &str, rows: &str) {
    let checker = Checker::new(&settings()).unwrap();
    for row in rows.trim().lines() {
        let (filling, expected) = row.trim().split_once(" => ").unwrap();
        let definition = format!("x = {{ {} }}", options.replace("(_)", filling));
        let (loads, warnings) = problems(&checker, &tool(&definition, ""));
        assert_eq!(loads, !expected.starts_with('!'), "{definition}: {warnings}");
        let expected = expected.trim_start_matches('!');
        let is_expected = match expected {
            "none" => warnings.is_empty(),
            _ => warnings.lines().any(|line| line.starts_with("5: ") && line.contains(expected)),
        };
        assert!(is_expected, "{definition} should give `{expected}`, not: {warnings}");
    }
}

#[test]
fn a_home_folder_is_found_however_it_is_written_and_in_every_list() {
    let rows = "$HOME/.ssh/** => does not expand
        $HOME/.netrc => does not expand
        ${HOME}/.ssh/** => does not expand
        $home/.ssh/** => does not expand
        /home/$USER/.ssh/** => does not expand
        $XDG_CONFIG_HOME/** => does not expand
        %USERPROFILE%/.ssh/** => does not expand
        $env:USERPROFILE/.ssh/** => does not expand
        ~kim/.ssh/** => does not expand
        {~,/root}/.ssh/** => does not expand
        ~ => does not expand
        routes/$id.tsx => none
        *~ => none";
    for list in ["none_of", "one_of", "ask_unless"] {
        for kind in ["type = 'path', base = '/project'", "type = 'token'"] {
            let rows =
                if list == "none_of" { rows.replace("=> does", "=> !does") } else { rows.into() };
            warns(&format!("{kind}, {list} = ['(_)']"), &rows);
        }
    }
    warns("type = 'text', none_of = ['(_)']", "~/.netrc => !does not expand\n$5 => none");
    warns(
        "type = 'path', (_)",
        "under = ['/home/$USER'] => does not expand
        base = '/Users/${USER}' => does not expand
        base = '/a', one_of = ['~/.netrc'] => does not expand
        under = ['/srv/{a,b}'] => no wildcard
        under = ['/srv'], base = '/tmp' => relative paths are refused
        under = ['/srv/a'], base = '/srv' => none
        under = [] => is empty",
    );
}

#[test]
fn syntax_that_a_list_does_not_know_is_found() {
    warns(
        &format!("{PROJECT}, none_of = [(_)]"),
        "'*.@(pem|key)' => !extended glob
        '**/!(*.md)' => !extended glob
        'key[[:digit:]]' => !named class
        'key{1..3}' => !brace
        '*.{pem' => !brace
        '^secret' => !regular expression
        '*.pem,*.key' => !several entries
        '*.pem *.key' => !several entries
        '*.pem ' => !space
        '# keys' => !comment
        '!.env.example', '.env*' => !nothing before it
        '.ssh', '!~/.ssh/config' => !plain characters
        '/secrets/**' => !can never apply
        '/*.pem' => !can never apply
        'C:/Users/**' => !drive
        '{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}' => !over 256
        '*.{pem,key}', '.*', '!.github', 'build/', '/project/a', '~$*', '(auth)/[id]' => none",
    );
    warns(
        "(_)",
        r"type = 'path', base = '/a', ask_unless = ['docs/'] => nothing in it
        type = 'text', ask_unless = ['Re: *'] => no wildcard
        type = 'text', none_of = ['prod*'] => !no wildcard
        type = 'path', one_of = ['docs/**'] => !no `base`
        type = 'path', under = ['/a'], ask_unless = ['{docs,src}/*.md'] => !no `base`
        type = 'path', one_of = ['**/docs/**', '*.md', '/docs/**'] => none
        type = 'path', base = '/a', ask_unless = ['**', '!$HOME/**'] => !does not expand
        type = 'token', ask_unless = ['https://a.test*'] => !looks like a URL
        type = 'token', none_of = ['@secret-files'] => !write `@secret_files`
        type = 'path', ask_unless = ['/**', '!@secret_files'] => !write `@secret_files`
        type = 'map', values = 'text', none_of = { attribute = 'a' } => !names no attribute
        type = 'text', one_of = ['v1.*'] => no wildcard
        type = 'text', none_of = ['{prod,live}'] => !plain text
        type = 'token', none_of = ['prod\..*'] => !regular expression
        type = 'token', none_of = ['https://a.test/admin'] => !looks like a URL
        type = 'token', none_of = ['/srv/keys'] => !looks like a path
        type = 'text', none_of = ['/etc/passwd'] => !looks like a path
        type = 'text', none_of = ['/kick', 'a/b/c'] => none
        type = 'text', none_of = ['@secret_files', '/srv/keys'] => none
        type = 'token', ask_unless = ['*@*example.com'] => !stranger
        type = 'token', ask_unless = ['*@example.com', 'react@18.*'] => none
        type = 'token', pattern = 'INV-*' => no glob
        type = 'token', pattern = 'INV-[0-9]*', one_of = ['INV-1'] => none
        type = 'token', one_of = ['=', '!=', '{id}', '^'] => none
        type = 'email', ask_unless = ['*@*example.com'] => !stranger
        type = 'email', ask_unless = ['*@example.com', '*@*.example.com'] => none
        type = 'url', hosts = ['a.test'], ask_unless = ['https://a.test*'] => stranger
        type = 'url', hosts = ['a.test'], none_of = ['https://a.test/users/{id}'] => !filled in
        type = 'url', hosts = ['a.test:81'], none_of = ['https://a.test/{a,b}/*'] => none",
    );
}

#[test]
fn a_rule_that_looks_like_a_command_does_not_load() {
    warns(
        "type = 'token', (_)",
        "ask_unless = ['git status*'] => !looks like a command
        ask_unless = ['ls*'] => !looks like a command
        ask_unless = ['npm run test:*'] => !looks like a command
        one_of = ['./deploy.sh *'] => !looks like a command
        one_of = ['mytool --dry-run *'] => !looks like a command
        one_of = ['mytool run *'] => !looks like a command
        none_of = ['rm -rf /'] => !looks like a command
        none_of = ['*sudo*'] => !looks like a command
        pattern = 'git (status|log).*' => !looks like a command
        one_of = ['git status'] => none
        ask_unless = ['git status*'], pattern = '[a-z -]+' => none
        ask_unless = ['New York*', 'feature/*', 'node-*', 'INV-*'] => none",
    );
    let policy = tool("command = { type = 'token', ask_unless = ['frob*'] }", "");
    assert_contains(&problems(&Checker::new(&settings()).unwrap(), &policy).1, "like a command");
}

#[test]
fn a_limit_that_absence_escapes_is_an_error_until_the_policy_says_what_that_means() {
    let rows = "optional = true => !leaves `x` out
        nullable = true => !leaves `x` out
        optional = true, if_absent = 'pass' => none
        optional = false => none";
    for guarded in [
        "type = 'money', currency = 'EUR', max_per_call = '5 EUR'",
        "type = 'token', ask_unless = ['a']",
        "type = 'token', one_of = ['a']",
        "type = 'token', one_of = { attribute = 'a' }",
        "type = 'either', string = { type = 'token', one_of = ['a'] }",
        "type = 'path', under = ['/a']",
        "type = 'integer', ask_above = 5",
        "type = 'integer', max = 5",
        "type = 'number', min = 30",
        "type = 'integer', max = { attribute = 'a' }",
        "type = 'url', hosts = ['a.test']",
        "type = 'email', domains = ['a.test']",
        "type = 'token', pattern = '[0-9]{4}'",
        "type = 'path', pattern = '/a/.*'",
        "type = 'token', none_of = ['main']",
        "type = 'list', items = { type = 'token', one_of = ['a'] }",
        "type = 'object', fields = { tenant = { type = 'token', one_of = ['a'] } }",
        "type = 'object', fields = { to = { type = 'token', ask_unless = ['a'] } }",
    ] {
        warns(&format!("{guarded}, (_)"), rows);
    }
    warns("type = 'token', (_)", "if_absent = 'ask' => never applies");
    warns(
        "optional = true, (_)",
        "type = 'text', max_length = 5 => none
        type = 'integer', min = 1 => none
        type = 'path', none_of = ['@secret_files'] => none
        type = 'list', items = { type = 'email', domains = ['a.test'] } => none",
    );

    let checker = Checker::new(&settings()).unwrap();
    for (limit, loads) in [
        (r"pattern = '[a-z\]][\w]{2,8}\d'", true),
        ("none_of = ['*/.*']", true),
        ("pattern = '[a-z]+-dev'", false),
        ("none_of = ['{prod,live}']", false),
    ] {
        let policy = tool(&format!("x = {{ type = 'token', optional = true, {limit} }}"), "");
        assert_eq!(problems(&checker, &policy.replace("write", "read")).0, loads, "{limit}");
    }
}

#[test]
fn a_minor_unit_that_processors_dispute_is_an_error_until_decimals_is_set() {
    for unit in ["MGA", "IDR", "ISK", "CLP", "CVE", "UGX"] {
        warns(
            &format!("type = 'money', currency = '{unit}', max_per_call = '5 {unit}', (_)"),
            "as = 'minor' => !disagree\nas = 'minor', decimals = 2 => none\nas = 'number' => none",
        );
    }
    warns(
        "type = 'object', fields = { c = 'currency', n = { type = 'money', currency_field = 'c', \
         as = 'minor', (_) } }",
        "max_per_call = ['5 USD', '5 JPY'] => none
        max_per_call = ['5 USD', '5 IDR'] => !disagree on the minor unit of IDR
        max_per_call = ['5 USD', '5 IDR'], decimals = 0 => !also changes the minor unit of USD
        max_per_call = ['5 USD', '5 IDR'], decimals = { IDR = 0 } => none",
    );
}

#[test]
fn a_rule_that_another_leaves_nothing_to_do_warns() {
    warns(
        "(_)",
        "type = 'integer', max = 5, one_of = [1, 9] => above the maximum
        type = 'integer', max = 5, ask_above = 5 => never asks
        type = 'token', pattern = '[0-9]+', ask_unless = ['a'] => must match
        type = 'token', none_of = ['a*'], one_of = ['ab'] => rules out
        type = 'token', one_of = ['a'], ask_unless = ['b'] => must be one of
        type = 'email', domains = ['a.test'], ask_unless = ['*@b.test'] => not in `domains`
        type = 'email', domains = ['a.test:25'] => no port
        type = 'url', hosts = ['a.test'], none_of = ['https://b.test/x'] => not in `hosts`",
    );
    warns(
        "type = 'money', currency = 'EUR', max_per_call = '5 EUR', (_)",
        "ask_above = '5 EUR' => never asks
        ask_above = '1 USD' => every call asks
        none_of = ['0.999'] => more decimals
        as = 'minor', none_of = ['2.00'] => !counts minor units
        ask_above = '1 EUR', none_of = [4.99] => none",
    );
    let always = tool("x = { type = 'token', ask_unless = ['a'] }", "").replace("low", "high");
    assert_contains(
        &problems(&Checker::new(&settings()).unwrap(), &always).1,
        "5: this tool always",
    );
}

#[test]
fn an_effect_needs_a_destination_unless_the_policy_says_otherwise() {
    let guests = "type = 'list', items = { type = 'email', ask_unless_vouched = 'address' }";
    warns(
        &format!("{guests}, (_)"),
        "optional = true => !nothing vouched
        nullable = true => !nothing vouched
        optional = true, if_absent = 'ask' => none
        optional = true, if_absent = 'pass' => none",
    );
    let fields = format!("to = {{ {guests} }}, cc = {{ {guests}, optional = true }}");
    let desk = Desk::new(&tool(&fields, ""));
    let task = desk.begin("Ask kim@example.com");
    assert_eq!(desk.would(&call("t", r#"{"to":[]}"#).task(task)), "value to");
    let copied = call("t", r#"{"to":[],"cc":["kim@example.com"]}"#).task(task);
    assert_eq!(desk.would(&copied), "APPROVED_BY_POLICY");
}

/// `t` offers a grant, refuses `x = "no"` and has the flaw. `u` only reads, and has none.
const FLAWED: [(&str, &str, &str); 9] = [
    ("y = { type = 'path', none_of = ['$HOME/.ssh/**'], optional = true }", "", "does not expand"),
    ("y = { type = 'token', one_of = ['a'], optional = true }", "", "leaves `y` out"),
    ("y = { type = 'map', optional = true }", "[types.map]\ntype = 'text'", "is a built-in type"),
    ("", "ask_after = ['seen']", "is never set"),
    ("", "approval = { count = 2 }", "`approval` never applies"),
    (
        "y = { type = 'integer', max = 5, ask_above = 5, optional = true, if_absent = 'pass' }",
        "approval = { count = 2 }",
        "`approval` never applies",
    ),
    (
        "y = { type = 'money', currency = 'EUR', max_per_call = '5 EUR', ask_above = '9 EUR', \
         optional = true, if_absent = 'pass' }",
        "approval = { count = 2 }",
        "`approval` never applies",
    ),
    ("", "[budgets.b]\nlimit = 1\nper = 'user'\nwindow = 'day'", "no tool charges"),
    ("", "vouches = { k = ['/id'] }", "can write to `r` unasked"),
];

fn flawed(field: &str, rest: &str) -> String {
    let grant = "grant = { same = ['x'], for = '1h', calls = 5 }";
    let fields = format!("x = {{ type = 'token', none_of = ['no'] }}, {field}");
    let reader = "[tools.u]\naction = 'read'\nresource = 's'\nrisk = 'low'";
    tool(&fields, &format!("{grant}\n{rest}\n{reader}\n"))
}

#[test]
fn a_flaw_is_an_error_and_in_a_stored_policy_makes_its_tools_ask() {
    let checker = Checker::new(&settings()).unwrap();
    for (field, rest, fault) in FLAWED {
        let policy = flawed(field, rest);
        let (loads, errors) = problems(&checker, &policy);
        assert!(!loads && errors.contains(fault), "{policy}: {errors}");

        // Only the gate may add this ending, so the module is asked directly.
        let stored = format!("{policy}\0stored");
        let to_mend = Rules::<NoExtension>::load(&stored).unwrap().warnings;
        let [only] = &to_mend[..] else { panic!("{to_mend:?}") };
        assert!(errors.contains(&only.message) && only.message.contains(fault), "{only:?}");
        let decide = |tool: &str, arguments: &str| {
            Rules::<NoExtension>::decide(&stored, &Call::new(tool, arguments), &Context::default())
        };
        assert_eq!(decide("u", "{}").unwrap().terms.ask, None);
        assert_eq!(decide("t", r#"{"x":"no"}"#).unwrap_err().code, "VALUE_NOT_ALLOWED");
        let reason = decide("t", r#"{"x":"yes"}"#).unwrap().terms.ask.unwrap();
        assert_contains(&reason, "no longer loads");
    }
}

#[test]
fn the_shipped_policies_pass_a_strict_check_and_their_fixtures() {
    let shell = Shell::new();
    for name in ["refunds", "banking", "coding-agent", "fetch", "filesystem", "git", "shop"] {
        let folder = repository().join("policies").join(name);
        for (line, path) in
            [("policy check --strict", folder.join("policy.toml")), ("policy test", folder)]
        {
            Ran::from(shell.command(line).arg(path).output().unwrap()).expect(0);
        }
    }
}
