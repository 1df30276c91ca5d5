//! Path rules fail closed on the spellings of Windows, on whichever system the gate runs.

use oncegate::Code;
use serde_json::json;

use crate::lists::{PROJECT, asks, refuses, sorts};
use crate::support::*;

const ON_DRIVE: &str = r"type = 'path', under = ['c:\Users\Kim'], base = 'C:/Users/Kim'";

#[track_caller]
fn assert_loads_strictly(policy: &str) {
    let shell = Shell::new();
    shell.write("policy.toml", policy);
    shell.run("policy check policy.toml --strict").expect(0);
}

#[test]
fn a_field_with_no_drive_takes_no_drive_and_no_backslash() {
    let foreign = [r"C:\project\a", "C:/project/a", "C:a", r"a\..\..\b", r"\\host\share", ".. /a"];
    for options in [PROJECT, "type = 'path', under = ['/']"] {
        sorts(options, Code::InvalidArguments, &foreign, &["/project/aux.c", "/project/a:b"]);
    }
    refuses(PROJECT, &["/PROJECT/a", "/PROJEC~1/a"], &["ENV~1"]);
}

#[test]
fn a_short_name_or_a_stream_gets_past_no_list() {
    let disguised = ["ENV~1", "env~1.", "SECRET~2/key", "SI3F1A~1.PEM", "ENV~1::$DATA"];
    let streams = [".ENV", ".env:note", ".env::$DATA", "secrets:$I30:$INDEX_ALLOCATION/key"];
    let plain = ["notes.txt~", "a.~1~", "chapter-1~2.txt", "a~1.html", "10:30.log"];
    let stopped = [&disguised[..], &streams].concat();
    refuses(&format!("{PROJECT}, none_of = ['.env', 'secrets/', '*.pem']"), &stopped, &plain);
    let excepted = format!("{PROJECT}, none_of = ['.env*', '!.env*.example']");
    refuses(&excepted, &[".env:a.example"], &[".env.example"]);
    let open = "['/**', '!**/.env', '!**/secrets/', '!**/*.pem']";
    refuses(&format!("{PROJECT}, one_of = {open}"), &stopped, &plain);
    asks(&format!("{PROJECT}, ask_unless = {open}"), &stopped, &plain);
    refuses(
        "type = 'path', under = ['/KIM~1'], none_of = ['.env']",
        &["/KIM~1/ENV~1"],
        &["/KIM~1/a"],
    );
}

#[test]
fn a_path_on_a_drive_has_one_spelling() {
    let desk = Desk::new(&tool(&format!("x = {{ {ON_DRIVE} }}"), ""));
    for path in [r"C:\Users\Kim\a\b.txt", "c:/users/KIM/a//b.txt", r"a\.\c\..\b.txt"] {
        let decision = desk.gate.check(&call("t", &json!({"x": path}).to_string()));
        assert_eq!(decision.arguments.unwrap().as_str(), r#"{"x":"C:/Users/Kim/a/b.txt"}"#);
    }
    refuses(ON_DRIVE, &[r"D:\Users\Kim\a", r"..\Lee\a", r"C:\..\..\a", "C:/Users/Kim2"], &["a"]);
}

#[test]
fn on_a_drive_what_could_open_another_file_is_refused() {
    let unclear = r#"\\?\C:\Users\Kim\a \\host\share\a //host/share/a \Users\Kim\a /Users/Kim/a C:a
        a.txt:hidden a::$DATA ENV~1 C:\Users\KIM~1\a .env. a.\b a/... NUL a\com1.txt LPT² CONIN$
        .en< .en? a"b ~\a %APPDATA%\a $HOME\a $env:APPDATA\a"#;
    let unclear = Vec::from_iter(unclear.split_whitespace().chain([".env ", r".. \a", "nul .txt"]));
    sorts(ON_DRIVE, Code::InvalidArguments, &unclear, &["console.log", "com10", "~$a.docx"]);
}

#[test]
fn lists_hold_on_a_drive() {
    let none_of = r"none_of = ['.env', 'C:\Users\Kim\keys', '/Users/Kim/mail/', '**/*.pem']";
    let stopped = [".ENV", r"a\.env", r"KEYS\a", r"mail\a", "a.PEM"];
    refuses(&format!("{ON_DRIVE}, {none_of}"), &stopped, &["keys2/a"]);
    for folders in [ON_DRIVE, "type = 'path', ask_unless_under = ['C:/Users/Kim']"] {
        for entry in [r"C:\Users\Kim\keys\", r"c:\users\kim\keys", "/Users/Kim/keys"] {
            let options = format!("{folders}, none_of = ['{entry}']");
            refuses(&options, &[r"C:\Users\Kim\keys\a"], &["C:/Users/Kim/a"]);
            assert_loads_strictly(&tool(&format!("x = {{ {options} }}"), ""));
        }
    }
    let mixed = "type = 'path', under = ['C:/Users', '/Users'], none_of = ['C:/Users/keys/']";
    refuses(mixed, &["/Users/keys/a", "C:/Users/keys/a"], &["/Users/a", "C:/Users/a"]);
    let ask_unless = "ask_unless = ['docs/**', 'C:/Users/Kim/a.txt', '!**/*.exe']";
    asks(&format!("{ON_DRIVE}, {ask_unless}"), &["b.txt", r"docs\a.EXE"], &[r"docs\a", "a.txt"]);
}

#[test]
fn the_preset_works_on_a_drive_where_each_command_asks() {
    let preset = r#"
        preset = "coding-agent"
        types.file = { ask_unless_under = ["C:/p"], none_of = ["C:/g/"] }
        types.written_file.ask_unless_under = ["C:/p"]
    "#;
    assert_loads_strictly(preset);
    let desk = Desk::new(preset);
    let code = |tool, arguments: serde_json::Value| {
        desk.gate.check(&call(tool, &arguments.to_string())).code
    };
    for (path, expected) in [
        ("C:/p/a.rs", Code::ApprovedByPolicy),
        ("C:/p/.GIT/config", Code::HumanApprovalRequired),
        ("C:/p/.venv/Scripts/oncegate.exe", Code::HumanApprovalRequired),
        ("D:/p/a.rs", Code::HumanApprovalRequired),
        ("C:/G/keys/secret", Code::ValueNotAllowed),
        ("C:/Users/Kim/AppData/Local/oncegate/compiled/a", Code::ValueNotAllowed),
    ] {
        assert_eq!(code("write", json!({"path": path, "content": ""})), expected, "{path}");
    }
    let run = |command| code("shell", json!({"command": command, "cwd": "C:/p"}));
    // To PowerShell, a curly quote ends the text.
    assert_eq!(run("echo '’; calc; ‘'"), Code::HumanApprovalRequired);
    assert_eq!(
        [run("cat .env"), run("oncegate.exe pending")],
        [const { Code::ValueNotAllowed }; 2]
    );
    let search = |glob| code("search", json!({"paths": ["C:/p"], "glob": glob}));
    for glob in [r"C:\g\**", "{C:/g,a}/**", r"\g\**", r"{a,\g}/**"] {
        assert_eq!(search(glob), Code::HumanApprovalRequired, "{glob}");
    }
    assert_eq!(search(r"src\**\*.rs"), Code::ApprovedByPolicy);
}

#[test]
fn a_line_asks_if_its_paths_are_on_a_drive_and_its_start_is_not_known() {
    let options =
        "type = 'shell', ask_unless = ['echo ANY...'], paths = { type = 'path', under = ['C:/p'] }";
    asks(options, &["echo 'a & calc'"], &[]);
}

#[test]
fn a_caller_can_state_a_folder_on_a_drive_and_the_git_preset_stages_there() {
    let desk = Desk::new(&tool("x = { type = 'path', under = { attribute = 'home' } }", ""));
    let code = |home: &str, path| {
        let mut call = call("t", &json!({"x": path}).to_string());
        call.caller.attributes.insert("home".into(), home.into());
        desk.gate.check(&call).code
    };
    assert_eq!(code(r"C:\Kim", r"C:\Kim\a"), Code::ApprovedByPolicy);
    assert_eq!(
        [code(r"C:\Kim", r"C:\Lee\a"), code("/", "C:/a")],
        [const { Code::ValueNotAllowed }; 2]
    );

    let git = include_str!("../../policies/git/policy.toml").replace("/project", "C:/p");
    let add = call("git_add", r#"{"repo_path": "C:/p", "files": ["a.rs"]}"#);
    assert_eq!(Desk::new(&git).gate.check(&add).code, Code::HumanApprovalRequired);
}
