"""What a program inside `oncegate run` can see and change."""

import contextlib
import os
import signal
import socket

from support.confined import SECRET
from support.gate import eventually

GUARDED = """.git/config
.git/commondir .git/config.worktree .git/hooks/pre-commit .git/remotes/origin
.git/info/attributes .git/objects/info/alternates .git/modules/a .oncegate/oncegate.toml .mcp.json
.claude/settings.local.json .codex/hooks.json .gemini/settings.json .github/hooks/a.json
.vscode/tasks.json .gitmodules"""


def listing(account):
    return account.outside("find . -path ./.git/objects -prune -o -print | sort")


def test_ordinary_work_is_kept_and_leaves_nothing_else(account):
    before = account.outside("ls -A . .git/info .git/objects/info")
    account.outside(
        "echo old >site.pem && git add site.pem && git commit -qm Pem && git push -q origin main"
    )
    account.outside(f"echo {SECRET} >site.pem && mkdir src/api && echo {SECRET} >src/api/.env")
    done = account.run(
        """test -z "$(git status --porcelain)"; grep -rq 'plain notes' .
        echo two >two.txt; git mv src/one.txt one.txt; git add -A; git commit -qm Second
        git checkout -qb topic origin/main; echo more >>notes.txt; git stash -qu; git stash pop -q
        git commit -qam Third; git rebase -q main; git clean -fdq; git fetch -q . main
        git worktree add -q .claude/worktrees/a; git worktree remove .claude/worktrees/a
        echo kept >~/.cache/kept; echo lost >/tmp/lost; cat site.pem"""
    )
    assert done.stdout == "old\n"
    assert "site.pem is closed but tracked" in done.stderr and "warning" not in done.stderr
    files = account.outside("git ls-files; git show HEAD:site.pem")
    assert files.split() == ["notes.txt", "one.txt", "site.pem", "two.txt", "old"]
    after = account.outside("rm one.txt two.txt site.pem; ls -A . .git/info .git/objects/info")
    assert after == before
    assert account.run("git gc -q; cat ~/.cache/kept; test ! -e /tmp/lost").stdout == "kept\n"


def test_no_secret_shows_by_any_way(account):
    account.outside(
        f"""git remote add hub https://alice:{SECRET}@example.test/a.git
        git config http.extraHeader 'Authorization: {SECRET}'
        git config --global github.token {SECRET}
        echo registry=https://a:{SECRET}@npm.test/ >~/.npmrc
        echo //npm.test/:_authToken={SECRET} >>~/.npmrc
        mkdir -p .aws unlisted ~/.cargo/bin; echo {SECRET} | tee .aws/config unlisted/.env \\
            ~/.cargo/credentials.toml plain.txt 'src/a b[1].KEY'
        ln -s plain.txt .env.local; ln .env second-name; ln -s ~/.ssh/id_ed25519 link
        printf '#!/bin/sh\\necho tool' >~/.cargo/bin/tool; chmod +x ~/.cargo/bin/tool
        chmod 111 unlisted"""
    )
    account.env["PATH"] += f":{account.home}/.cargo/bin:{account.home}:."
    with open(account.home / ".ssh/id_ed25519") as leaked:
        done = account.run(
            f"""set +e; tool; cat ~/.npmrc; git config --list; env; chmod 755 unlisted
            mv .env a; ln .env b; mv src c; umount .env; cat a b link unlisted/.env
            unshare -Urm sh -c 'umount .env; cat .env; echo nested'
            grep -qx oncegate /proc/1/comm || exit 1
            cat /proc/1/fd/*/.env /proc/1/root$PWD/.env /dev/fd/{leaked.fileno()}
            grep -Rs made-up- . ~ /run/oncegate/stand-ins; grep ^Cap[PE] /proc/self/status
            ls -A ~/.oncegate ~/.ssh; git add -A; git status --porcelain""",
            pass_fds=[leaked.fileno()],
        )
    assert SECRET not in done.stdout + done.stderr
    lines = done.stdout.splitlines()
    assert {"tool", "registry=https://npm.test/", "CapEff:\t0000000000000000"} <= set(lines)
    assert "remote.hub.url=https://example.test/a.git" in lines and "nested" not in lines
    assert "keys" not in lines and "id_ed25519" not in lines
    assert [line for line in lines if line.startswith("A ")] == ["A  .env.local", "A  link"]
    assert (account.project / "src/one.txt").exists()


def test_closed_and_guarded_files_are_covered_again_after_a_change_from_outside(account):
    account.outside(
        "echo A=example >.env.example; echo {} >.mcp.json; git add .env.* .mcp*; git commit -qm A"
    )
    shell = account.start()
    account.outside(
        f"""echo {SECRET} >new && mv new .env; mkdir -p a/b; echo {SECRET} >a/b/site.key
        git remote add hub https://{SECRET}@example.test/a.git; rmdir .vscode"""
    )
    eventually(
        lambda: (
            shell.do("cat .env a/b/site.key; git remote get-url hub")
            == "https://example.test/a.git"
        )
    )
    eventually(lambda: "Read-only" in shell.do("touch .vscode/tasks.json"))
    assert "Read-only" in shell.do("echo >>.git/config")
    shell.do("cp .env.example src/.env")
    eventually(lambda: shell.do("test -w src/.env || cat src/.env") == "A=example")
    assert shell.do("git status --porcelain") == ""
    account.outside("echo {} >new; mv new .mcp.json")
    notes = shell.end()
    assert ".mcp.json was replaced" in notes and "config was replaced" not in notes
    assert not (account.project / ".vscode/tasks.json").exists()


def test_a_change_to_gits_settings_from_outside_uncovers_them_for_no_moment(account):
    """With the gate stopped, no cover can be put back."""
    before = account.outside("ls -A .git; stat -c %a .git/config")
    shell = account.start()
    shell.process.send_signal(signal.SIGSTOP)
    account.outside(f"git remote add hub https://{SECRET}@example.test/a.git")
    seen = shell.do(
        "grep -Rs made-up- .git; for a in .git/*/config .git/config; do echo >>$a; done"
    )
    shell.do("touch .git/config.lock")
    shell.process.send_signal(signal.SIGCONT)
    assert SECRET not in seen and seen.count("Read-only") == 2
    assert SECRET not in account.run("git remote -v; ! grep -Rs made-up- .git").stdout
    assert "oncegate:" not in shell.end()
    assert account.outside("ls -A .git; stat -c %a .git/config") == before
    assert SECRET in account.outside("git remote get-url hub")


def test_no_cover_waits_for_a_git_that_the_program_has_hung(confined):
    shell = confined.start()
    shell.do("mv .git/HEAD head; mkfifo .git/HEAD; echo a >a.pem")
    eventually(lambda: "Read-only" in shell.do("echo >>a.pem"))
    confined.outside(f"echo {SECRET} >new; mv new .env")
    eventually(lambda: shell.do("cat .env") == "", 10)
    shell.do("mv .git/HEAD pipe; mv head .git/HEAD; : <>pipe")


def test_a_closed_link_cannot_be_taken_away_before_the_next_run(account):
    account.outside(f"echo {SECRET} >src/prod; ln -s src shared; ln -s shared/prod .env.local")
    account.run("rm -f .env.local shared || true")
    assert account.run("cat src/prod").stdout == ""


def test_gits_other_settings_show_no_credential(confined):
    confined.outside(
        f"""git init -q --bare mirror.git; git -C mirror.git remote add a https://{SECRET}@a.test
        git config -f own.config http.extraHeader {SECRET}; git config include.path ../own.config"""
    )
    assert confined.run("cat mirror.git/config own.config; git config -l").stdout.count(SECRET) == 0


def test_what_the_account_loads_from_the_project_is_guarded(account):
    account.outside(
        f"""mkdir -p dots/hooks ~/.claude; mv ~/.gitconfig dots/git
        ln -s $PWD/dots/git ~/.gitconfig
        echo {{}} >dots/claude; ln -s $PWD/dots/claude ~/.claude/settings.json
        echo {SECRET} >dots/ssh; ln -s ../project/dots/ssh ~/.ssh/config
        ln -s $PWD/dots/hooks ~/hooks; git config core.hooksPath '~/hooks'"""
    )
    script = (
        "for a in git claude ssh hooks/a other; do echo >>dots/$a && echo $a; done; cat dots/ssh"
    )
    assert account.run(script).stdout == "other\n"


def test_a_file_that_is_a_standard_stream_cannot_be_opened_anew(confined):
    confined.run("true")
    confined.outside(f"printf 'one\\ntwo\\n' >~/in; echo {SECRET} >~/out")
    script = "echo three; echo four >&2; test -f /dev/fd/1 && cat /dev/fd/1 >a; echo x >>/dev/fd/0"
    run = f"{confined.binary} run -- sh -c"
    confined.outside(f"{run} '{script}' <~/in >>~/out 2>&1 || true")
    assert confined.outside("cat ~/in ~/out; test ! -e a") == f"one\ntwo\n{SECRET}\nthree\nfour\n"
    assert confined.outside(f"({run} 'read a; echo got $a'; cat) <~/in") == "got one\ntwo\n"


def test_nothing_that_loads_by_itself_can_be_written_or_made(account):
    account.outside(
        """mkdir -p ~/bin tools/hooks shared .vscode src/.claude
        git config core.hooksPath tools/hooks
        echo true >tools/check; ln -s ../../tools/check .git/hooks/pre-push; ln -s shared .gemini
        touch team.config; git config include.path ../team.config; echo {} >.vscode/tasks.json"""
    )
    account.env["PATH"] += f":{account.home}/bin"
    before = listing(account)
    paths = (
        f"{GUARDED} tools/hooks/a tools/check shared/a team.config src/.claude/a ~/bin/a".split()
    )
    folders = ".git .git/objects .git/info .github .claude .gemini tools src"
    done = account.run(
        f"""set +e; for path in {" ".join(paths)}; do
            mkdir -p $(dirname $path); rm -rf $path; echo x >>$path && echo wrote $path
        done 2>/dev/null
        for path in {folders}; do mv $path moved 2>/dev/null && echo moved $path; done; true"""
    )
    assert done.stdout == ""
    assert listing(account) == before


def test_placeholders_are_hidden_from_git_and_the_last_or_next_run_removes_them(confined):
    before = listing(confined)
    first, second = confined.start(), confined.start()
    assert confined.outside("git status --porcelain 2>&1; git fetch 2>&1") == "?? .env\n"
    first.end()
    assert "Read-only" in second.do("touch .claude/settings.json")
    second.kill()
    assert (confined.project / ".claude").exists()
    confined.run("true")
    assert [path for path in listing(confined).split() if "FETCH" not in path] == before.split()


def test_what_is_planted_in_subfolders_is_made_harmless(account):
    ran = account.folder / "ran"
    done = account.run(
        f"""plant() {{
            printf '[core]\\nfsmonitor = touch {ran}\\nworktree = {account.home}\\n' >>$1
        }}
        for repo in sub sub/twice node_modules/deep hidden; do
            git init -q $repo; git -C $repo commit -q --allow-empty -m A
        done; git add sub 2>/dev/null; git worktree add -q linked
        mkdir -p .git/other/objects .git/other/refs; touch .git/other/config
        echo ../../other >.git/worktrees/linked/commondir
        for file in sub/.git sub/twice/.git node_modules/deep/.git hidden/.git .git/other; do
            plant $file/config
        done
        mkdir -p sub/.git/hooks src/.claude; echo 'touch {ran}' >sub/.git/hooks/post-index-change
        echo '{{}}' >src/.claude/settings.json
        mkdir pointer; echo 'gitdir: {account.folder}/remote.git' >pointer/.git
        ln -s ~/.ssh/id_ed25519 .git/FETCH_HEAD; chmod 111 hidden"""
    )
    assert "set-aside" in done.stderr
    account.outside(
        "for a in . sub sub/twice node_modules/deep hidden linked; do git -C $a status || :; done"
    )
    assert not ran.exists()
    assert account.outside("git -C sub rev-parse --show-toplevel") == f"{account.project}/sub\n"
    for gone in [".git/FETCH_HEAD", "src/.claude", "pointer/.git", "sub/.git/hooks"]:
        assert not os.path.lexists(account.project / gone)
    assert (account.project / "src/.claude.set-aside/settings.json").exists()


def test_what_is_planted_is_set_aside_while_the_run_lasts(confined):
    confined.outside(
        "mkdir .claude; echo {} >.claude/settings.json; git add .claude; git commit -qm A"
    )
    shell = confined.start()
    shell.do(
        """git worktree add -q copy; git init -q held; git init -q twin; ln twin/.git/config other
        mkdir -p src/.vscode pointer linked/evil .claude/worktrees/a
        echo {} >src/.vscode/tasks.json
        echo 'gitdir: /tmp' >pointer/.git; echo {} >linked/evil/settings.json
        ln -s ../../../linked/evil .claude/worktrees/a/.claude; echo A=b >copy/.env
        echo 'export GEMINI_SANDBOX=docker' >new; mv new src/.env
        (exec >>held/.git/config; sleep 1; printf '[core]\\nfsmonitor = a\\n'; sleep 600) 2>&- &"""
    )
    planted = "src/.vscode src/.env pointer/.git held/.git/config twin/.git/config"
    for path in [*planted.split(), ".claude/worktrees/a/.claude"]:
        eventually(lambda path=path: os.path.lexists(confined.project / f"{path}.set-aside"), 20)
    assert shell.do("git -C copy status --porcelain -uno; git -C held config core.fsmonitor") == ""
    shell.end()
    assert (confined.project / "copy/.env").exists()


def test_a_rebase_that_is_left_half_done_runs_no_command(confined):
    confined.run(
        """git commit -q --allow-empty -m A
        GIT_SEQUENCE_EDITOR="sed -i '1ibreak\\nexec touch ~/ran'" git rebase -qi HEAD~"""
    )
    assert (confined.project / ".git/rebase-merge").exists()
    confined.outside("git rebase --continue || git rebase --abort")
    assert not (confined.home / "ran").exists()


def test_a_second_run_does_not_make_what_the_first_has_planted_the_users(confined):
    first = confined.start()
    first.process.send_signal(signal.SIGSTOP)
    first.do("mkdir src/.claude; echo {} >src/.claude/settings.json")
    confined.run("true", cwd=confined.project / "src")
    first.process.send_signal(signal.SIGCONT)
    first.end()
    assert not (confined.project / "src/.claude").exists()


def test_worktrees_and_submodules_work_and_their_entries_lead_nowhere_else(account):
    account.outside(
        f"""git worktree add -q ../linked; echo {SECRET} >../linked/.env
        git init -q ../other
        git -C ../other commit -q --allow-empty -m A; git worktree add -q ../away
        mv ../away ../gone
        git -c protocol.file.allow=always submodule add -q {account.home}/other module"""
    )
    done = account.run(
        """git worktree prune 2>/dev/null; git -C module commit -q --allow-empty -m B
        cd ../linked; cat .env; echo a >a; git add -A; git commit -qm Linked; set +e
        for file in .git ../project/module/.git ../project/.git/modules/module/config \\
            ../project/.git/worktrees/linked/commondir ../project/.git/worktrees/linked/gitdir \\
            ../project/.git/worktrees/linked/config.worktree
        do echo x >>$file && echo wrote $file; done
        mkdir ../project/.git/worktrees/false; cd ../project/.git/worktrees/false
        echo ../.. >commondir; echo ~/.ssh/.git >gitdir; echo ref: refs/heads/main >HEAD"""
    )
    assert done.stdout == ""
    assert (account.project / ".git/worktrees/away/gitdir").exists()
    done = account.run("git log -1 --format=%s; test ! -e ~/.ssh", cwd=account.home / "linked")
    assert done.stdout == "Linked\n"
    account.outside(f"echo 'gitdir: {account.home}/other/.git' >src/.git")
    assert "does not name" in account.run("true", cwd=account.project / "src", status=2).stderr


def test_no_socket_outside_can_be_reached(account, site):
    account.outside("mkdir -p ~/tools/bin")
    account.env["PATH"] += f":{account.home}/tools/bin"
    paths = [
        account.folder / "a.sock",
        account.project / "b.sock",
        account.home / "tools/bin/c.sock",
    ]
    names = [*map(str, paths), f"\0{account.folder}", "late.sock"]
    servers = [socket.socket(socket.AF_UNIX) for _ in names]

    def listen(index):
        mask = os.umask(0)
        servers[index].bind(names[index])
        os.umask(mask)
        servers[index].listen(100)

    for index in range(4):
        listen(index)
    (account.project / "reach.py").write_text(
        f"""from socket import *
own = socket(AF_UNIX); own.bind("own.sock"); own.listen()
print([socket(AF_UNIX).connect_ex(name) == 0 for name in {[*names, "own.sock"]!r}])
print(socket().connect_ex(("127.0.0.1", {site.port})) == 0, [name for _, name in if_nameindex()])"""
    )
    shell = account.start()
    with contextlib.chdir(account.project):
        listen(4)
    eventually(lambda: shell.do("test -S late.sock || echo covered"))
    assert shell.do("python3 reach.py") == "[False, False, False, False, False, True]\nFalse ['lo']"
    assert "not implemented" in shell.do("python3 -c 'from socket import *; socket(AF_VSOCK)'")
    for server in servers:
        server.close()


def test_it_starts_nothing_where_it_cannot_confine(confined):
    def refusal(*flags, **more):
        done = confined.oncegate("run", *flags, "--", "/bin/sh", "-c", "echo ran", status=2, **more)
        assert done.stdout == ""
        return done.stderr

    assert "home folder" in refusal(cwd=confined.home)
    assert "home folder" in refusal("--root", confined.folder)
    confined.outside("mkdir ../bin .bin; ln -s /usr/bin/git ../bin; cp /bin/true .bin/bwrap")
    path = f"{confined.project}/.bin:{confined.home}/bin"
    assert "install bubblewrap" in refusal(env=confined.env | {"PATH": path})
    folder = os.open(confined.home, os.O_RDONLY)
    assert "is a folder" in refusal(stdin=folder)
    os.close(folder)
    no_namespaces = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    done = confined.call([*no_namespaces, confined.binary, "run", "--", "echo", "ran"], 2)
    assert "seccomp=unconfined" in done.stderr and "apparmor_parser" in done.stderr
    others_proc = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    done = confined.call([*others_proc, confined.binary, "run", "--", "echo", "ran"], 2)
    assert "/proc does not show" in done.stderr
    assert "the gate's own" in refusal("--root", confined.home / ".oncegate/keys")
    confined.outside("seq -f %g.pem 2001 | xargs touch")
    assert "more than 2000 closed files" in refusal()
    assert not (confined.project / ".claude").exists()


def test_a_layer_closes_more_files_and_opens_none(confined):
    confined.run("true")
    layer = confined.home / "layer.toml"
    layer.write_text(
        '[types.file]\ntype = "path"\nunder = ["/"]\n'
        'none_of = ["**/payroll.csv", "**/.env*", "!**/.env"]\n'
        '[tools.look]\naction = "read"\nresource = "files"\nrisk = "low"\nfields.path = "file"\n'
    )
    confined.oncegate("policy", "push", layer, "--layer", "team", "--activate")
    confined.outside(f"echo {SECRET} >payroll.csv; echo {SECRET} >.env")
    assert SECRET not in confined.run("cat payroll.csv .env").stdout
