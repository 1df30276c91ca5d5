"""What a search or Git would show without naming it, and files that have a second name."""

import pytest

from support.hooked import ASKS, CLOSED, git


def shell_rows(*rows):
    return [("Bash", {"command": command}, answer) for command, answer in rows]


def test_a_search_asks_only_with_a_closed_file_in_its_reach(hooked):
    git(hooked.project, "init")
    (hooked.project / "src/a.rs").write_text("TOKEN")
    hooked.assert_answers(
        [
            *shell_rows(
                ("grep -rn TOKEN .", ASKS),
                ("grep -r -A 2 TOKEN", ASKS),
                ("grep -r -e src", ASKS),
                ("cd src && timeout 5 grep -r TOKEN ..", ASKS),
                ("cd missing; grep -r TOKEN", ASKS),
                ("grep -r --exclude='*.md' --include='*.rs' TOKEN .", ASKS),
                ("rg --hidden TOKEN", ASKS),
                ("rg -g '*' TOKEN", ASKS),
                ("grep -rn TOKEN src", ""),
                ("cd src && grep -r TOKEN", ""),
                ("grep -r --include='*.rs' TOKEN .", ""),
                ("grep -r --exclude=.env TOKEN .", ""),
                ("rg TOKEN", ""),
                ("rg --files --hidden", ""),
            ),
            ("Grep", {"pattern": "TOKEN"}, ASKS),
            ("grep_search", {"pattern": "TOKEN", "dir_path": "."}, ASKS),
            ("Grep", {"pattern": "TOKEN", "path": "src"}, ""),
            ("Grep", {"pattern": "TOKEN", "type": "rust"}, ""),
            ("Glob", {"pattern": "**/*"}, ""),
        ]
    )
    assert hooked.waiting()["arguments"]["closed_files"] == str(hooked.project / ".env")
    (hooked.project / ".gitignore").write_text(".env\n")
    hooked.assert_answers(
        [
            ("Grep", {"pattern": "TOKEN"}, ""),
            ("Grep", {"pattern": "TOKEN", "glob": "*"}, ASKS),
            ("grep_search", {"pattern": "TOKEN", "no_ignore": True}, ASKS),
            *shell_rows(("rg --hidden A", ""), ("rg -uu A", ASKS), ("grep -r A .", ASKS)),
        ]
    )


@pytest.mark.usefixtures("each_ledger")
def test_an_approved_search_runs_once_and_the_users_own_closed_files_count(hooked):
    search = {"command": "grep -r TOKEN ."}
    assert ASKS in hooked.refusal("Bash", search)
    hooked.run("approve", hooked.waiting()["intent_id"], "--as=alice")
    assert [bool(hooked.refusal("Bash", search)) for _ in range(2)] == [False, True]
    (hooked.project / "src/salaries.csv").write_text("1")
    assert hooked.refusal("Grep", {"pattern": "1", "path": "src"}) == ""
    hooked.add_to_policy('[types.file]\nnone_of = ["**/salaries.csv"]')
    assert ASKS in hooked.refusal("Grep", {"pattern": "1", "path": "src"})


def test_git_asks_only_where_it_would_show_a_closed_file(hooked):
    project = hooked.project
    git(project, "init")
    git(project, "add", ".")
    git(project, "commit", "--message=With a secret")
    blob = git(project, "rev-parse", "HEAD:.env").strip()
    (project / "notes.txt").write_text("changed\n")
    git(project, "commit", "--all", "--message=Plain")
    (project / "notes.txt").write_text("again\n")
    passing = ["diff", "show", "log --oneline", "log -p -1", "log -p -- notes.txt", "log --stat"]
    passing += ["grep a -- notes.txt", "show HEAD:notes.txt", "show --stat HEAD~1"]
    asking = ["log -p", "log -p -n 1 --grep secret", "log -S TOKEN", "show HEAD~1", "grep TOKEN"]
    asking += ["grep TOKEN HEAD", f"show {blob}", f"show --stat {blob}"]
    hooked.assert_answers(shell_rows(*((f"git {words}", "") for words in passing)))
    hooked.assert_answers(shell_rows(*((f"git {words}", ASKS) for words in asking)))
    (project / ".env").write_text("TOKEN=new\n")
    rows = [("git diff", ASKS), ("cd src && git diff", ASKS), ("git diff --stat", "")]
    hooked.assert_answers(shell_rows(*rows, ("git diff notes.txt", ""), ("git diff --cached", "")))
    rows = [("git status -v", ""), ("git status -vv", ASKS), ("git status", "")]
    hooked.assert_answers(shell_rows(*rows))
    git(project, "add", ".env")
    hooked.assert_answers(shell_rows(("git --no-pager status -bv notes.txt", ASKS)))
    git(project, "stash")
    git(project, "rm", ".env")
    git(project, "commit", "--message=Without")
    rows = [("git stash show -p", ASKS), ("git show", ASKS), ("git grep TOKEN", "")]
    hooked.assert_answers(shell_rows(*rows))


def test_a_remotes_url_is_shown_unasked_only_without_a_credential(hooked):
    git(hooked.project, "init")
    git(hooked.project, "remote", "add", "origin", "https://kim@git.test/a")
    hooked.assert_answers(shell_rows(("git remote -v", "")))
    for user in ["kim:made-up", "made-up7" * 4]:
        git(hooked.project, "remote", "set-url", "origin", f"https://{user}@git.test/a")
        rows = [("git remote -v", ASKS), ("git remote get-url origin", ASKS), ("git remote", "")]
        hooked.assert_answers(shell_rows(*rows))


@pytest.mark.parametrize(
    "setting",
    [
        ("remote.origin.url", "https://kim:made-up@git.test/a"),
        (f"url.https://{'made-up7' * 4}@git.test/.insteadOf", "https://git.test/"),
        ("http.https://git.test/.extraheader", "AUTHORIZATION: basic made-up"),
        ("http.proxy", "kim:made-up@proxy.test:8080"),
        ("credential.helper", "!f() { echo password=made-up; }; f"),
    ],
)
def test_gits_settings_are_shown_unasked_only_without_a_credential(hooked, setting):
    git(hooked.project, "init")
    git(hooked.project, "remote", "add", "other", "https://contoso-engineering-eu@git.test/tokens")
    (hooked.project / "src/link").symlink_to("../.git/config")

    def rows(answer):
        lines = ["cat .git/config", "cd .git && head config", "grep -r url .git"]
        return [
            *shell_rows(*((line, answer) for line in lines)),
            ("Read", {"file_path": ".git/config"}, answer),
            ("Read", {"file_path": "src/link"}, answer),
            ("Grep", {"pattern": "url", "path": ".git/config"}, answer),
            ("Read", {"file_path": ".git/HEAD"}, ""),
        ]

    hooked.assert_answers(rows("")[2:])
    git(hooked.project, "config", *setting)
    hooked.assert_answers(rows(ASKS))


def test_a_grant_does_not_cover_a_credential_that_was_added_since(hooked):
    settings = hooked.gate.write(".gitconfig.local", "[user]\nname = Kim\n")
    reading = ("Read", {"file_path": str(settings)})
    assert ASKS in hooked.refusal(*reading)
    hooked.run("approve", hooked.waiting()["intent_id"], "--grant", "--as", "alice")
    hooked.assert_answers([(*reading, "")] * 2)
    settings.write_text("[github]\noauth = made-up\n")
    assert ASKS in hooked.refusal(*reading)


def test_git_diff_of_two_folders_outside_a_repository_asks(hooked):
    for folder in ["old", "new"]:
        (hooked.project / folder).mkdir()
    hooked.assert_answers(shell_rows(("git diff old new", "")))
    (hooked.project / "old/.env").write_text("TOKEN")
    hooked.assert_answers(shell_rows(("git diff old new", ASKS)))


def test_a_command_that_shows_nothing_of_a_closed_file_passes(hooked):
    looking = ["test -f .env", "ls -la .env", "git check-ignore .env"]
    hooked.assert_answers(shell_rows(*((line, "") for line in looking), ("wc .env", CLOSED)))


def test_settings_are_guarded_under_their_real_name_too(hooked):
    project = hooked.project
    for folder in [project / "config", project / ".cursor", hooked.home / ".codex"]:
        folder.mkdir(parents=True)
    (project / ".claude").symlink_to("config")
    (project / ".cursor/mcp.json").symlink_to("../servers.json")
    (hooked.home / ".codex/hooks.json").symlink_to(project / "src/hooks.json")
    guarded = ["config/settings.json", "servers.json", "src/hooks.json", ".cursor/hooks.json"]
    rows = [("Write", {"file_path": path, "content": ""}, ASKS) for path in guarded]
    rows.append(("Write", {"file_path": "opencode.json", "content": ""}, ASKS))
    rows.append(("Write", {"file_path": "src/other.json", "content": ""}, ""))
    hooked.assert_answers([*rows, ("Read", {"file_path": "config/settings.json"}, "")])
    hooked.add_to_policy('[tools.shell.fields.command]\nask_unless = ["touch PATH"]')
    lines = [("touch a", ""), ("touch .git/hooks/a", ASKS), ("touch config/a", ASKS)]
    hooked.assert_answers(shell_rows(*lines))


def test_another_layer_takes_no_call_away_from_the_preset(hooked):
    tool = '[tools.mcp__bank__pay]\naction = "write"\nresource = "money"\nrisk = "low"\n'
    layer = hooked.gate.write("team.toml", tool)
    hooked.run("policy", "push", layer, "--layer", "team", "--activate")
    assert ASKS in hooked.refusal("mcp__bank__pay", {})
    assert hooked.waiting()["tool"] == "other_tool"
