"""`oncegate outside`: one agreed command, with nothing that was written inside."""

import json

from support.confined import SECRET
from support.gate import eventually


def agreed(account, shell, command, before=""):
    shell.send(f"{before} oncegate outside -- {command}; echo status $?")
    account.approve({})
    return shell.output()


def test_that_very_command_runs_once_with_the_users_own_variables(account):
    shell = account.start()
    command = (
        """sh -c 'echo $CLOUD_TOKEN $INNER "$1"; cat; pwd; echo ran >>~/count; exit 3' - "a 'b'" """
    )
    shell.send(f"cd src; echo input | INNER=inner oncegate outside -- {command}; echo status $?")
    request = account.waiting()
    assert (
        request["arguments"]["cwd"] == str(account.project / "src") and "grant_offer" not in request
    )
    assert not (account.home / "count").exists()
    account.approve({})
    assert shell.output().split("\n") == [
        f"{SECRET} a 'b'",
        str(account.project / "src"),
        "status 3",
    ]
    shell.send(f"cd src; oncegate outside -- {command}; echo status $?")
    account.oncegate("reject", account.waiting()["intent_id"], "--as=alice")
    assert "REJECTED" in shell.output() and "has not run outside" in shell.end()
    assert (account.home / "count").read_text() == "ran\n"
    assert "only inside" in account.oncegate("outside", "--", "true", status=2).stderr


def test_a_push_keeps_its_upstream_and_never_uncovers_the_settings(account):
    account.outside(f"git remote add hub https://{SECRET}@example.test/a.git")
    account.outside(
        """printf '#!/bin/sh\\necho checked' >../check; chmod +x ../check
        ln -s ~/check .git/hooks/pre-push"""
    )
    settings = account.project / ".git/config"
    number = settings.stat().st_ino
    shell = account.start()
    output = agreed(account, shell, "git push -u origin main")
    assert "checked" in output and output.endswith("status 0")
    eventually(lambda: shell.do("git rev-parse --abbrev-ref @{u}") == "origin/main")
    assert settings.stat().st_ino == number and SECRET in settings.read_text()
    assert SECRET in agreed(account, shell, "cat .git/config")
    output = agreed(account, shell, "git push origin HEAD", "git worktree add -q wt; cd wt;")
    assert output.endswith("status 0")
    assert account.outside("git -C ../../remote.git branch").split() == ["*", "main", "wt"]


def test_it_finds_no_program_in_the_project(confined):
    confined.env["PATH"] = f"{confined.project}/bin:.:{confined.home}/bin:{confined.env['PATH']}"
    confined.outside("mkdir ~/bin; ln -s $PWD/bin/linked ~/bin")
    shell = confined.start()
    shell.do(
        "mkdir bin; printf '#!/bin/sh\\necho planted' >id; chmod +x id; cp id bin; cp id bin/linked"
    )
    for program in ["./id", "$PWD/id", "linked"]:
        assert "no program" in shell.do(f"oncegate outside -- {program}")
    assert "only from a folder of the project" in shell.do("cd /tmp; oncegate outside -- id")
    assert agreed(confined, shell, "sh -c id").startswith("uid=")


def test_what_runs_unasked_loads_no_program_or_library_from_the_project(confined):
    confined.outside("git push -q origin main; mkdir -p ~/bin .venv/bin")
    notifier = confined.home / "bin/notify-send"
    notifier.write_text("#!/bin/sh\necho real >~/notified")
    notifier.chmod(0o755)
    confined.env["PATH"] = f"{confined.project}/.venv/bin:{notifier.parent}:{confined.env['PATH']}"
    confined.env |= {"LD_LIBRARY_PATH": "/usr/lib:", "ONCEGATE_APPROVAL_DESKTOP_NOTICE": "true"}
    done = confined.run(
        """printf '#!/bin/sh\\necho planted >~/notified' >.venv/bin/notify-send
        chmod +x .venv/bin/*; echo broken >libz.so.1
        oncegate outside -- git fetch; oncegate outside -- id""",
        "--wait=0",
        status=126,
    )
    assert "libz" not in done.stderr
    notified = confined.home / "notified"
    assert eventually(lambda: notified.exists() and notified.read_text()) == "real\n"


def test_git_outside_loads_nothing_that_was_written_inside(account):
    """The sweep would disarm these first, so they lie among packages, which are not watched."""
    ran = account.folder / "ran"
    shell = account.start()
    shell.do(
        f"""for repo in node_modules/a node_modules/a/twice; do
            git init -q $repo; echo '* filter=x' >$repo/.gitattributes
            git -C $repo add -A; git -C $repo commit -qm A; git -C $repo remote add origin .
        done; git -C node_modules/a add twice; git -C node_modules/a commit -qm B
        git add node_modules/a; git commit -qm Planted
        for repo in node_modules/a/twice node_modules/a; do
            touch -d tomorrow $repo/.gitattributes
            for key in core.fsmonitor filter.x.clean remote.origin.uploadpack; do
                git -C $repo config $key 'touch {ran}; cat'
            done
        done
        git -C node_modules/a config core.worktree {account.home}"""
    )
    assert "fsmonitor" in (account.project / "node_modules/a/.git/config").read_text()
    for command in [
        "git status",
        "git add -u",
        "git diff --submodule=diff HEAD~",
        "sh -c 'git status'",
    ]:
        assert "id_ed25519" not in agreed(account, shell, command)
    assert shell.do("oncegate outside -- git fetch; echo $?") == "0"
    for line in [
        "cd node_modules/a/twice; oncegate outside -- git fetch",
        "oncegate outside -- git -C node_modules/a status",
    ]:
        assert "is new" in shell.do(line)
    assert not ran.exists()


def test_git_outside_follows_no_link_in_its_folder(account):
    """A link that was there before the run is left alone, and so shows what the mount does."""
    account.outside("git push -q origin main; echo mine >~/victim; ln -s ~/victim .git/FETCH_HEAD")
    done = account.run("oncegate outside -- git fetch", status=None)
    assert "symbolic links" in done.stderr and (account.home / "victim").read_text() == "mine\n"


def test_only_exact_forms_that_look_pass_unasked_and_run_no_hook(confined):
    confined.outside(
        """git push -q origin main:theirs; git update-ref -d refs/remotes/origin/theirs
        printf '#!/bin/sh\\ntouch ~/ran' >.git/hooks/reference-transaction
        chmod +x .git/hooks/reference-transaction"""
    )
    done = confined.run("oncegate outside -- git fetch origin; git branch -r", "--wait=0")
    assert done.stdout.split() == ["origin/theirs"] and not (confined.home / "ran").exists()
    asking = [
        "git fetch .",
        "git fetch origin +a:b",
        "git fetch --upload-pack=true",
        "git -c a.b=c fetch",
    ]
    asking += [
        "git fetch --recurse-submodules",
        "gh pr view --jq env",
        "gh pr view -R a/b",
        "gh pr merge",
    ]
    confined.outside("mkdir ~/bin; cp /bin/true ~/bin/gh")
    confined.env["PATH"] += f":{confined.home}/bin"
    lines = [f"oncegate outside -- {line}" for line in asking] + [
        "cd src; oncegate outside -- git fetch"
    ]
    confined.run(
        "oncegate outside -- gh pr view 12; set +e;" + ";".join(lines), "--wait=0", status=126
    )
    assert len(confined.json("pending")) == len(lines)


def test_the_hook_inside_logs_rewrites_and_asks_only_before_work_is_lost(confined):
    def answer(shell, tool, arguments, session="one"):
        event = {
            "hook_event_name": "PreToolUse",
            "session_id": session,
            "cwd": str(confined.project),
        }
        (confined.project / "event").write_text(
            json.dumps(event | {"tool_name": tool, "tool_input": arguments})
        )
        return json.loads(shell.do("oncegate hook claude <event 2>/dev/null"))["hookSpecificOutput"]

    shell = confined.start("--wait=0")
    message = "git commit -m \"$(cat <<'EOF'\nIt's done\ngit push\nEOF\n)\""
    rewritten = {
        "npm test | tee $LOG; rm -rf node_modules /tmp/a; echo 'git push'": None,
        message: None,
        f"{message} && git push 2>&1": f"{message} && oncegate outside -- git push 2>&1",
        "a=$(gh); (docker)": "a=$(oncegate outside -- gh); (oncegate outside -- docker)",
        "git pull --rebase": "oncegate outside -- git pull --rebase",
        "oncegate outside -- git push": None,
    }
    for line, expected in rewritten.items():
        given = answer(shell, "Bash", {"command": line, "timeout": 5})
        assert given["permissionDecision"] == "allow", given
        assert given.get("updatedInput") == (expected and {"command": expected, "timeout": 5})
    for line in [
        "git reset --hard",
        "a && git clean -fd",
        "git checkout -- .",
        "rm -rf src",
        "git stash drop",
    ]:
        assert answer(shell, "Bash", {"command": line})["permissionDecision"] == "deny"
    assert (
        answer(shell, "Write", {"file_path": "/tmp/a", "content": "b"})["permissionDecision"]
        == "allow"
    )
    assert all(
        call["attributes"]["confined"] == "true" for call in confined.calls("confined_shell")
    )

    assert answer(shell, "WebSearch", {"query": "first"})["permissionDecision"] == "deny"
    [request] = [one for one in confined.json("pending") if one["tool"] == "provider_search"]
    confined.oncegate("approve", request["intent_id"], "--as=alice")
    for query, session, verdict in [
        ("first", "one", "allow"),
        ("next", "one", "allow"),
        ("next", "two", "deny"),
    ]:
        assert (
            answer(shell, "WebSearch", {"query": query}, session)["permissionDecision"] == verdict
        )
