//! The `shell` field type, with the coding agents' preset and against real bash.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use oncegate::{Code, Gate, PolicySource};
use oncegate_guest::field::shell::commands;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::*;

const PRESET: &str = r#"
preset = "coding-agent"
types.file.ask_unless_under = ["/project"]
types.written_file.ask_unless_under = ["/project"]
"#;

/// One line for each, where `⏎` is a line's end.
fn assert_each(expected: Code, lines: &str) {
    let desk = Desk::new(PRESET);
    let answers = lines.trim().lines().map(|line| {
        let arguments = json!({"command": line.trim().replace('⏎', "\n"), "cwd": "/project"});
        (line.trim(), desk.gate.check(&call("shell", &arguments.to_string())).code)
    });
    assert_eq!(Vec::from_iter(answers.filter(|(_, code)| *code != expected)), []);
}

#[test]
fn everyday_commands_that_only_look_pass() {
    assert_each(
        Code::ApprovedByPolicy,
        r#"
        grep -E 'red|blue' notes.txt
        git log --oneline | head -n 5
        cd web && ls
        cd web && cat ../README.md
        ls docs 2>/dev/null
        ls -la /project/src > /dev/null 2>&1 || echo "no such folder"
        timeout 60 git status
        echo 'a⏎b'
        echo "--- the end ---"; pwd⏎ls -1
        cat -n .env.example src/main.rs
        grep -rn "fn main$" --include='*.rs' .
        grep -rnI -A3 -B 2 -e .env -e /etc/passwd src
        grep -- -x notes.txt
        rg -n 'TODO\b' -g '!target' -g '*.{rs,toml}' src
        rg --files | sort | uniq -c | sort -rn | head -20
        find . -type f \( -name '*.py' -o -name '*.md' \) -not -path './.git/*' -mtime -2
        sed -n '10,40p' src/main.rs
        nl -ba src/main.rs | sed -n '1,20p;50,$p'
        tail -n +2 data.csv | cut -d, -f1,3 | sort -t, -k2,2n | wc -l
        git --no-pager diff HEAD~2..HEAD -- src '*.rs'
        git show HEAD:src/main.rs
        git log -5 --pretty=format:'%h %s' --since="2 weeks ago"
        git status -sb && git branch -vv && git branch --list 'fix/*'
        echo === next === && printf '\n--- %s ---\n' next
        find . ! -name '*.lock' -printf '%p\n'
        grep -E "a$|b" notes.txt | sed -n '/from/,/to/p;21q'
        git diff main~1 -- ':!Cargo.lock'
        git -C /project status --short
        cat 機能/検索.md "with space.txt" with\ space.txt
        "#,
    );
}

#[test]
fn what_could_run_write_or_reach_outside_asks() {
    assert_each(
        Code::HumanApprovalRequired,
        r#"
        git status && touch x
        ls & touch x
        ls⏎touch x
        ls &>/dev/null touch x
        ls | xargs touch
        echo $(touch x)
        echo "`touch x`"
        echo "$HOME"
        cat <(touch x)
        sort a${IFS}-ox
        echo hi > ../x
        echo hi >/dev/null\⏎2>&1
        echo hi >/dev/null/../x
        cat < /etc/passwd
        GIT_PAGER=./x git log
        timeout 5 sh -c 'touch x'
        timeout 5
        env
        git difftool
        ./git status
        find . -exec touch x {} +
        find -- . -delete
        find . -fprint x
        find -L . -name x
        git -c core.pager=./x log
        git log --output=x
        git log --out=x
        git log --grep --output=x
        git diff /etc/passwd /dev/null
        git diff src ':!/../../gate'
        git -C /etc status
        cd src && git -C .. -C .. show
        git diff a 'a/a/{b/../../c,d/../../e}/../../out'
        printf '%n' PATH
        sed -n '/[/,/]/w x/p' a
        git show :/secret
        git reflog expire
        sort -ro x a
        sort --compress-program=./x a
        uniq a b
        sed -n 'w x' a
        sed -n 1p -i a
        sed -n '1e touch x' a
        rg --pre ./x a
        rg --files /etc
        grep -R x .
        grep -f /etc/passwd a
        grep -e x /etc/passwd
        grep /etc/passwd -e x
        grep --color x /etc/passwd
        git branch x
        git branch -v x
        git branch -D x
        git tag v1
        cat .en?
        cat {.env,a}
        cat ../other/a
        cat /PROJECT/a
        cat ~/notes
        cd web; cat ../a
        true || cd web && cat ../a
        cd web | cat ../a
        cd && ls
        cd - && ls
        cd /etc && cat passwd
        ls *(e:'touch x':)
        ls =cat
        if ls; then ls; fi
        ls # a comment
        ls &&
        cargo test
        rm notes.txt
        git push
        curl https://example.com
        "#,
    );
}

#[test]
fn closed_files_and_the_gates_own_command_are_refused() {
    assert_each(
        Code::ValueNotAllowed,
        r#"
        cat .env
        cat '.e'"nv"
        cat src/../.ENV
        cd web && head -n1 ../.env.local
        touch x; cat .env
        timeout 5 cat deploy/site.pem
        grep -e x .env
        grep -r x --include='.env*' .
        git show HEAD:.env
        cat /gate/keys/secret.key
        grep -r a .oncegate
        oncegate approve 1234 --as me
        timeout 5 /usr/bin/oncegate thaw
        "#,
    );
}

#[test]
fn a_freeze_refuses_the_shell() {
    let desk = Desk::new(PRESET);
    desk.gate.freeze().unwrap();
    assert_eq!(
        desk.gate.check(&call("shell", r#"{"command":"ls","cwd":"/project"}"#)).code,
        Code::ReadOnly
    );
}

#[test]
fn a_rule_that_cannot_mean_what_it_looks_like_does_not_load() {
    for (action, field, cause) in [
        ("execute", "ask_unless = ['git status*']", "never characters"),
        ("execute", "none_of = ['rm *']", "never characters"),
        ("execute", "ask_unless = ['cat FILE...']", "no placeholder"),
        ("execute", "ask_unless = ['cat PATH']", "needs `paths`"),
        ("execute", "ask_unless = ['ls [-l']", "not closed"),
        ("execute", "ask_unless = ['ls [TEXT]']", "no option"),
        ("execute", "paths = 'token'", "of type `path`"),
        ("execute", "cwd_field = 'folder'", "no field of type `path`"),
        ("read", "ask_unless = ['ls']", "cannot be `read`"),
    ] {
        let policy = format!(
            "[tools.t]\naction = '{action}'\nresource = 'r'\nrisk = 'low'\nfields.v = {{ type = 'shell', {field} }}"
        );
        assert_contains(
            &Gate::temporary(&PolicySource::new(&policy)).err().unwrap().to_string(),
            cause,
        );
    }
}

#[test]
fn bash_starts_just_the_commands_and_words_that_were_understood() {
    const PLAIN: [&str; 22] = [
        " ",
        " ",
        " ",
        "a",
        "b",
        "-x",
        "é",
        "=",
        "HEAD",
        "%",
        "'q r'",
        "\"s;t\"",
        "\\|",
        " | a ",
        " && b ",
        "; a ",
        "\nb ",
        " 2>&1",
        " >/dev/null",
        "'\n'",
        "\"\\\\\\$\\x\"",
        " \\\n",
    ];
    const ODD: [&str; 31] = [
        "'", "\"", "\\", "$", "$a", "`", "*", "?", "[", "]", "{", ",", "}", "~", "^", "#", "!",
        "&", "|", ";", "\n", "(", ")", ">", "<", "2", ":", "\t", "\r", "if ", " || b ",
    ];
    let dir = tempfile::tempdir().unwrap();
    let (stubs, log) = (dir.path().join("bin"), dir.path().join("log"));
    std::fs::create_dir(&stubs).unwrap();
    for name in ["a", "b"] {
        // One write for each command, since those of a pipe run together.
        let script = "#!/bin/sh\nline=${0##*/}\nfor word; do line=\"$line\u{1f}$word\"; done\nprintf '%s\u{1e}' \"$line\" >>\"$LOG\"\n";
        std::fs::write(stubs.join(name), script).unwrap();
        std::fs::set_permissions(stubs.join(name), PermissionsExt::from_mode(0o700)).unwrap();
    }
    let (mut random, mut tried) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    while tried < 400 {
        let mut line = String::from("a ");
        for _ in 0..random.random_range(1..12) {
            let pieces = if random.random_bool(0.35) { &ODD[..] } else { &PLAIN[..] };
            line += pieces.choose(&mut random).unwrap();
        }
        let Some(understood) = commands(&line) else { continue };
        if understood.iter().any(|command| !["a", "b"].contains(&command.words[0].as_str())) {
            continue;
        }
        // Each stub succeeds, so what follows `||` is skipped up to the end of its pipe.
        let (mut expected, mut is_skipped) = (Vec::new(), false);
        for command in understood {
            use oncegate_guest::field::shell::Joint::{IfFailed, Pipe};
            expected.extend((!is_skipped).then(|| command.words.join("\u{1f}")));
            is_skipped = command.then == IfFailed || is_skipped && command.then == Pipe;
        }
        std::fs::write(&log, "").unwrap();
        let mut bash = Command::new("/bin/bash");
        bash.args(["-c", &line]).current_dir(dir.path()).stdin(Stdio::null());
        let done = bash
            .env_clear()
            .env("PATH", &stubs)
            .env("LOG", &log)
            .env("HOME", "/home")
            .output()
            .unwrap();
        let logged = std::fs::read_to_string(&log).unwrap();
        let mut started = Vec::from_iter(logged.split_terminator('\u{1e}'));
        started.sort_unstable();
        expected.sort_unstable();
        assert_eq!(started, expected, "{line:?}");
        assert_eq!(
            (done.stderr.as_slice(), dir.path().read_dir().unwrap().count()),
            (&[][..], 2),
            "{line:?}"
        );
        tried += 1;
    }
}

/// The coding agents' preset, with a user's own additions.
const ADDITIONS: &str = r#"
preset = "coding-agent"
tools.other_tool = false
types.file.ask_unless_under = ["/project"]
types.file.none_of = ["/project/private"]
types.written_file.ask_unless_under = ["/project"]

[tools.shell.fields.command]
only_reads = ["bat PATH...", "exa NAME..."]
ask_unless = ["touch PATH...", "note [-m=TEXT]"]
"#;

fn shell(desk: &Desk, line: &str) -> oncegate::Decision {
    desk.gate.check(&call("shell", &json!({"command": line, "cwd": "/project"}).to_string()))
}

#[test]
fn a_path_is_held_to_the_rules_for_writing_unless_its_command_only_reads() {
    let desk = Desk::new(ADDITIONS);
    for (line, expected) in [
        ("git status && touch src/a.rs", Code::ApprovedByPolicy),
        ("bat .git/config", Code::ApprovedByPolicy),
        ("exa .env private", Code::ApprovedByPolicy),
        ("touch .git/hooks/pre-commit", Code::HumanApprovalRequired),
        ("exa /etc", Code::HumanApprovalRequired),
        ("touch .env", Code::ValueNotAllowed),
        ("bat /etc/hosts private/a", Code::ValueNotAllowed),
    ] {
        assert_eq!(shell(&desk, line).code, expected, "{line}");
    }
}

#[test]
fn additions_to_a_preset_can_drop_a_tool_and_their_errors_name_their_own_lines() {
    let checker = oncegate::Checker::new(&settings()).unwrap();
    let tools = checker.load(&PolicySource::new(ADDITIONS)).unwrap().details().tools;
    assert!(tools.contains_key("read") && !tools.contains_key("other_tool"));
    for (right, wrong, expected) in [
        ("/project/private", "$HOME/private", "5: the gate does not expand"),
        ("tools.other_tool", "types.note", "2: no type named `note`"),
        ("coding-agent", "coding", "2: `coding` is not a choice"),
    ] {
        assert_contains(
            &crate::config::problems(&checker, &ADDITIONS.replace(right, wrong)).1,
            expected,
        );
    }
}

#[test]
fn an_ask_names_the_command_of_a_chain_that_asks() {
    let desk = Desk::new(ADDITIONS);
    let message = shell(&desk, "git status && rm -r 'old files' | wc -l").message;
    assert_contains(&message, "runs `rm -r old files` (command 2 of 3), which does not pass");
}

#[test]
fn a_quoted_here_document_is_text_as_it_is_to_bash() {
    let desk = Desk::new(ADDITIONS);
    let in_message = |body: &str| format!("note -m \"$(cat <<'EOF'\n{body}\nEOF\n)\"");
    for body in
        ["Fix it", "fix(api): don't run `rm` or $HOME\n\nSee (#12), \"twice\".", "a\\b\n EOF"]
    {
        let line = in_message(body);
        assert_eq!(
            shell(&desk, &format!("{line} && git status")).code,
            Code::ApprovedByPolicy,
            "{line}"
        );
        assert_eq!(commands(&line).unwrap()[0].words, ["note", "-m", body]);
        let printed =
            Command::new("bash").args(["-c", &line.replace("note -m", "printf %s")]).output();
        assert_eq!(printed.unwrap().stdout, body.as_bytes());
    }
    assert_eq!(shell(&desk, "note <<'EOF'\n$(touch x)\nEOF\nls").code, Code::ApprovedByPolicy);
    for line in [
        in_message("$(rm x)").replace("'EOF'", "EOF"),
        in_message("a").replace("cat", "sh"),
        in_message("a\nEOF\nrm x"),
        in_message("a\nEOF)\"; rm x; \""),
        in_message("a)\"; rm x; \""),
        in_message("EO\\\nF\nrm x"),
        in_message("it's") + " && echo ')\"; rm x; \"'",
        "note <<'EOF' | sh\nrm x\nEOF".into(),
        "note <<'EOF'\na\nEOF\nrm x".into(),
    ] {
        assert_eq!(shell(&desk, &line).code, Code::HumanApprovalRequired, "{line}");
    }
}
