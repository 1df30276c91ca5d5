//! `one_of`, `none_of` and `ask_unless` match as an author expects, and as a tool reads the value.

use oncegate::Code;
use serde_json::json;

use crate::fields::field;
use crate::support::*;

pub(crate) const PROJECT: &str = "type = 'path', under = ['/project'], base = '/project'";
const APP: &str = "type = 'url', hosts = ['app.test:*', '*.app.test']";

/// Each of `listed` gets `code` from a field with these options, and each of `others` passes.
#[track_caller]
pub(crate) fn sorts(options: &str, code: Code, listed: &[&str], others: &[&str]) {
    let desk = Desk::new(&tool(&format!("x = {{ {options} }}"), ""));
    for (values, expected) in [(listed, code), (others, Code::ApprovedByPolicy)] {
        for value in values {
            let decision = desk.gate.check(&call("t", &json!({"x": value}).to_string()));
            assert_eq!(decision.code, expected, "{options} given {value:?}: {decision}");
        }
    }
}

#[track_caller]
pub(crate) fn refuses(options: &str, refused: &[&str], others: &[&str]) {
    sorts(options, Code::ValueNotAllowed, refused, others);
}

#[track_caller]
pub(crate) fn asks(options: &str, asking: &[&str], others: &[&str]) {
    sorts(options, Code::HumanApprovalRequired, asking, others);
}

#[test]
fn none_of_matches_in_any_letter_case_and_normal_form() {
    for written in ["nómina", "no\u{301}mina"] {
        let spellings = ["nómina", "no\u{301}mina", "NO\u{301}MINA", "ｎóｍｉｎａ"];
        for kind in ["type = 'token'", "type = 'text'", PROJECT] {
            refuses(&format!("{kind}, none_of = ['{written}']"), &spellings, &["nomina"]);
        }
        let pages = ["https://app.test/n%C3%B3mina", "https://app.test/no\u{301}mina"];
        refuses(&format!("{APP}, none_of = ['https://app.test/{written}']"), &pages, &[]);
    }
    refuses(
        &format!("{PROJECT}, none_of = ['**/nómina/**', '**/n[ó]te?', '**/.ssh/**', 'straße']"),
        &["é f/no\u{301}mina/a", "no\u{301}tea\u{301}", ".ſsh/id", ".s\u{200c}sh/id", "STRASSE"],
        &["notes"],
    );
    refuses(
        "type = 'text', none_of = ['production', 'all users']",
        &["Production", " production\n", "PRODUCTİON", "pro\u{200b}duction", "All  Users"],
        &["production-like", "staging"],
    );
    field(
        "{ type = 'any', none_of = ['é', { b = 'X', a = 1 }] }",
        r#""E\u0301" => VALUE_NOT_ALLOWED
        {"a":1.0,"b":"x"} => VALUE_NOT_ALLOWED
        "e" => same"#,
    );
    field("{ type = 'list', items = 'text', none_of = [['é']] }", r#"["É"] => VALUE_NOT_ALLOWED"#);
}

#[test]
fn a_look_alike_is_not_let_through() {
    asks("type = 'token', ask_unless = ['admin-*']", &["admın-1", "ａdmin-1"], &["admin-1"]);
    asks("type = 'token', ask_unless = ['docs/*']", &["docs/../keys"], &["docs/a/b..c"]);
}

#[test]
fn an_entry_lets_a_value_through_only_in_its_own_letter_case() {
    let docs = format!("{PROJECT}, one_of = ['docs/**', '*.md', '[!s]*.txt', 'Été/*']");
    let passing = ["docs/A", "A.md", "A.txt", "E\u{301}te\u{301}/a"];
    refuses(&docs, &["DOCS/a", "Docs", "a.MD", "Secrets.txt", "été/a"], &passing);
    asks("type = 'token', ask_unless = ['test-*', 'INV-[A-C]']", &["TEST-a", "INV-a"], &["INV-A"]);
    asks(
        &format!("{APP}, ask_unless = ['https://APP.test/Docs/*', 'https://app.test/p?do=a*#/x']"),
        &["https://app.test/docs/a", "https://app.test/p?DO=a#/x", "https://app.test/p?do=a#/X"],
        &["https://App.Test/Docs/A", "https://app.test/p?do=aB#/x"],
    );
    let excepted = format!("{PROJECT}, none_of = ['keys/', '!keys/public/']");
    refuses(&excepted, &["KEYS/a", "keys/PUBLIC/a"], &["keys/public/A"]);

    // In these, another letter case is the same mailbox or file.
    asks("type = 'email', ask_unless = ['help-*@a.test']", &[], &["Help-EU@A.test"]);
    refuses("type = 'path', base = 'C:/p', one_of = ['Docs/**']", &["b"], &["C:/P/DOCS/a"]);

    let desk = Desk::new(&tool(&format!("x = {{ {docs} }}"), ""));
    let message = |arguments| desk.gate.check(&call("t", arguments)).message;
    assert_contains(&message(r#"{"x":"DOCS/a"}"#), "in that letter case");
    assert!(!message(r#"{"x":"src/a"}"#).contains("letter case"));
}

#[test]
fn a_host_opens_only_the_ports_that_it_names() {
    let options = "type = 'url', hosts = ['a.test', '*.b.test:8443', 'c.test:443', '[::1]:*']";
    refuses(
        options,
        &["https://a.test:8443", "http://a.test:443", "https://x.b.test", "http://c.test"],
        &["a.test:443", "http://a.test", "x.b.test:8443", "c.test", "http://[::1]:22"],
    );
    let desk = Desk::new(&tool(&format!("x = {{ {options} }}"), ""));
    assert_contains(&desk.gate.check(&call("t", r#"{"x":"a.test:22"}"#)).message, "`HOST:*`");
}

#[test]
fn globs_from_shells_and_ignore_files_work() {
    let none_of = |entries: &str| format!("{PROJECT}, none_of = [{entries}]");
    refuses(
        &none_of("'**/*.{pem,key}', '{a,b{c, d}}/x', 'id_[^p]*'"),
        &["tls/site.pem", "site.KEY", "a/x", "bd/x", "id_rsa"],
        &["site.pub", "b/x", "id_pub"],
    );
    refuses(
        &none_of("'secrets/', '/project/keys/', 'node_modules', '**/.git', 'build/*'"),
        &["secrets", "a/secrets/b", "keys/a", "node_modules/a/b", ".git/config", "build/a/b"],
        &["secrets.md", "a/keys/b", ".gitignore", "build"],
    );
    refuses(
        &none_of("'/project', '/project/a', 'project'"),
        &[".", "a", "a/b", "project/b"],
        &["b"],
    );
    refuses(&none_of("'/', '/project/'"), &["."], &["a"]);
    refuses(&none_of("'.env'"), &[".env ", ".env.", ".env::$DATA"], &[".env.d"]);
    refuses(
        "type = 'token', one_of = ['{get,list}', 'v{1,2}-*']",
        &["put", "v3-a"],
        &["get", "v2-a"],
    );
    refuses("type = 'token', none_of = ['dependabot[bot]']", &["dependabot[bot]"], &["kim"]);
    asks(&format!("{PROJECT}, ask_unless = ['app/[id]/*']"), &["app/x/a"], &["app/[id]/a"]);
}

#[test]
fn an_exception_takes_back_from_the_entries_before_it() {
    refuses(
        &format!("{PROJECT}, none_of = ['.env*', '!.env.example', '.git/']"),
        &[".envrc", ".env.example.bak", ".git/.env.example"],
        &[".env.example", "api/.env.example"],
    );
    asks(
        &format!("{PROJECT}, ask_unless = ['docs/**', '!private']"),
        &["src/a", "docs/Private/a", "docs/private./a"],
        &["docs/a"],
    );
    refuses("type = 'token', none_of = ['prod-*', '!prod-demo']", &["prod-eu"], &["prod-demo"]);
    refuses("type = 'token', one_of = ['=', '!=']", &["<"], &["=", "!="]);
    asks(
        "type = 'email', ask_unless = ['*@example.com', '!all@example.com']",
        &["all@example.com", "All+x@example.com"],
        &["kim@example.com"],
    );
}

#[test]
fn an_address_is_stopped_in_each_spelling_that_reaches_its_mailbox() {
    refuses(
        "type = 'email', none_of = ['ceo@example.com', 'k.lee@gmail.com']",
        &["ceo+x@example.com", "The CEO <CEO@example.com>", "kl.ee+a@googlemail.com"],
        &["c.eo@example.com", "ceo2@example.com"],
    );
}

#[test]
fn a_page_is_stopped_in_each_spelling_that_a_server_reads_as_that_page() {
    let endings =
        ["", "?x=1", "#top", "/", "/.", ";a=b", ".", "%20", "%00", "/index.html", ".json"];
    let paths =
        ["ADMIN", "%61dmin", "%2561dmin", "/admin", "a/..;/admin", "a/..%2fadmin", "%5cadmin"];
    let mut spellings = Vec::from_iter(endings.map(|end| format!("https://app.test/admin{end}")));
    spellings.extend(paths.map(|path| format!("https://app.test/{path}")));
    spellings.extend(["https://app.test/admin/users/7".into(), "app.test/admin".into()]);
    spellings.extend(["http://app.test/admin".into(), "https://app.test:8443/admin".into()]);
    refuses(
        &format!("{APP}, none_of = ['https://app.test/admin']"),
        &Vec::from_iter(spellings.iter().map(String::as_str)),
        &["https://app.test/administrator", "https://app.test/?admin", "https://a.app.test/admin"],
    );
    refuses(
        &format!(
            "{APP}, none_of = ['https://app.test/a/*', '!https://app.test/a/help/*', \
             'https://old.app.test', 'https://app.test/p?do=delete', 'https://app.test/#/keys']"
        ),
        &[
            "https://app.test/a",
            "https://app.test/a/b/c",
            "https://app.test/a/help/..;/b",
            "https://old.app.test/b",
            "https://app.test/p?id=1&DO=%64elete",
            "https://app.test/#/keys",
        ],
        &["https://app.test/a/help/b", "https://app.test/p?do=show", "https://app.test/#/home"],
    );
}

#[test]
fn a_glob_lets_a_url_through_only_where_every_server_stays_inside_it() {
    asks(
        &format!(
            "{APP}, ask_unless = ['https://app.test/docs/*', 'https://*.app.test/api/**', \
             'https://app.test/search?q=*', 'https://app.test/about']"
        ),
        &[
            "https://app.test/docs/a/b",
            "https://app.test/docs/../admin",
            "https://app.test/docs/..%2fadmin",
            "https://eu.app.test/api/..;/admin",
            "https://app.test/x?https://app.test/docs/a",
            "https://app.test/x.app.test/api/a",
            "http://app.test/docs/a",
            "https://app.test:8443/docs/a",
            "https://app.test/search?q=a&delete=1",
            "https://app.test/about?x=1",
        ],
        &[
            "https://app.test/docs/a",
            "https://app.test/docs/a/?page=2#top",
            "https://eu.app.test/api/a/b",
            "https://app.test/search?q=a+b",
            "https://app.test/about",
        ],
    );
}

#[test]
fn a_listed_value_runs_as_the_policy_spells_it() {
    for kind in ["token", "text"] {
        field(
            &format!("{{ type = '{kind}', one_of = ['open', 'été', 'Mb', 'MB'] }}"),
            r#""OPEN" => "open"
            "E\u0301te\u0301" => "été"
            "Mb" => same
            "mb" => VALUE_NOT_ALLOWED"#,
        );
    }
    field("{ type = 'email', one_of = ['kim@a.test'] }", r#""Kim@A.test" => "kim@a.test""#);
    field("{ type = 'token', ask_unless = ['zoé'] }", "\"zoe\\u0301\" => \"zoé\"\n\"Zoé\" => ask");
    field("{ type = 'token', secret = true, one_of = ['a'] }", r#""A" => VALUE_NOT_ALLOWED"#);
    field("{ type = 'path', one_of = ['/a'] }", r#""/A" => VALUE_NOT_ALLOWED"#);
    field("{ type = 'path', under = ['/é'] }", r#""/e\u0301/a" => "/é/a""#);
}

#[test]
fn a_refusal_names_its_entry_unless_that_gives_a_secret_away() {
    let fields = format!(
        "p = {{ {PROJECT}, optional = true, if_absent = 'pass', \
         none_of = ['**/*.pem', '**/.env'] }}, \
         s = {{ type = 'list', optional = true, secret = true, if_absent = 'pass', \
         items = {{ type = 'token', none_of = ['abc'] }} }}"
    );
    let desk = Desk::new(&tool(&fields, ""));
    let message = |arguments| desk.gate.check(&call("t", arguments)).message;
    assert_eq!(
        message(r#"{"p":"app/.env"}"#),
        "`p` is a value that the policy rules out with `**/.env`"
    );
    assert_eq!(message(r#"{"s":["abc"]}"#), "`s[0]` is a value that the policy rules out");
}

#[test]
fn an_absolute_entry_closes_a_folder_inside_the_open_ones_and_empty_text_is_absent() {
    let closed = "none_of = ['/project', '/project/secrets', '/project/a/*', '/project/**/keys']";
    let inside = format!("v = {{ type = 'path', under = ['/project'], {closed} }}");
    let anywhere =
        "v = { type = 'path', none_of = ['/', '/home/kim/secrets', '/srv', '!/srv/*/**'] }";
    let needed = "v = { type = 'text', optional = true, if_absent = 'refuse' }";
    for (field, refused, allowed) in [
        (
            &*inside,
            &["/project/secrets/x", "/project/a/b/c", "/project/x/keys/y"][..],
            "/project/x/y",
        ),
        (anywhere, &["/", "/home/kim/secrets/a", "/srv"], "/srv/a"),
        (needed, &["", " "], "x"),
    ] {
        let desk = Desk::new(&tool(field, ""));
        let passes =
            |value: &str| desk.gate.check(&call("t", &format!(r#"{{"v":"{value}"}}"#))).is_allow();
        assert!(passes(allowed) && !refused.iter().any(|value| passes(value)), "{field}");
    }
}

#[test]
fn one_entry_closes_the_secret_files_for_a_path_and_for_text_that_names_a_file() {
    let closed = [
        ".env",
        "app/.ENV.local",
        "./a/../.ssh/config",
        "/home/kim/.aws/credentials",
        ".oncegate/ledger.sqlite",
        "gate/keys/secret.key",
        ".config/gh/hosts.yml",
        "/proc/1/environ",
    ];
    let open = [".env.example", "src/key.rs", "id_rsa.pub", "tests/a.pem"];
    for kind in ["type = 'path', base = '/home/kim'", "type = 'token'", "type = 'text'"] {
        refuses(&format!("{kind}, none_of = ['@secret_files', '!**/tests/*.pem']"), &closed, &open);
    }
    refuses(
        "type = 'text', none_of = ['@secret_files']",
        &["~/.ssh/config", r"C:\Users\Kim\.aws\config", "file:///a/%2Eenv", ".env/.", " .env\n"],
        &["", "my notes"],
    );
    assert!(oncegate_guest::field::is_secret_file("/a/.netrc"));
}

#[test]
fn a_glob_lets_a_stream_through_only_with_its_file() {
    asks(
        &format!("{PROJECT}, ask_unless = ['*.md', 'logs/**']"),
        &["run.sh:a.md"],
        &["a.md", "logs/10:30"],
    );
}

#[test]
fn a_policy_gives_its_reason_in_its_own_words() {
    let fields = "\
        p = { type = 'path', ask_unless_under = ['/a'], ask_unless = ['/**', '!**/*.sh'], \
              reason = { ask_unless = 'this file can run programs' } }, \
        n = { type = 'list', items = { type = 'integer', ask_above = 5 }, reason = 'that is a lot' }";
    let desk = Desk::new(&tool(fields, ""));
    let message = |arguments| desk.gate.check(&call("t", arguments)).message;
    assert_contains(&message(r#"{"p":"/a/b.sh","n":[]}"#), "this file can run programs (`p`)");
    assert_contains(&message(r#"{"p":"/b","n":[]}"#), "`p` is outside /a");
    assert_contains(&message(r#"{"p":"/a/b","n":[1,9]}"#), "that is a lot (`n[1]`)");

    let both = call("t", r#"{"p":"/a/b.sh","n":[9]}"#);
    let expected = ["that is a lot (`n[0]`)", "this file can run programs (`p`)"];
    let stored = desk.reopen(settings()).intent(desk.pending(&both)).unwrap();
    assert_eq!(
        Vec::from_iter(stored.asks.iter().filter_map(|ask| ask.message.as_deref())),
        expected
    );
    assert_contains(&desk.gate.check(&both).message, &expected.join("; "));
}

#[test]
fn stated_folders_add_to_the_written_ones() {
    let desk = Desk::new(&tool(
        "p = { type = 'path', ask_unless_under = ['/a', { attribute = 'folders' }] }",
        "",
    ));
    let answer = |path: &str, folders: Option<&str>| {
        let mut call = call("t", &json!({"p": path}).to_string());
        call.caller.attributes.extend(folders.map(|folders| ("folders".into(), folders.into())));
        desk.would(&call)
    };
    assert_eq!(answer("/a/x", None), "APPROVED_BY_POLICY");
    assert_eq!(answer("/b/x", None), "value p");
    assert_eq!(answer("/b/x", Some(r#"["/b", "/c"]"#)), "APPROVED_BY_POLICY");
    assert_eq!(answer("/b/x", Some("/c")), "value p");
}
