"""What a program inside `oncegate run` can see and change."""

import os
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
        "echo A=example >.env.example && git add .env.example && git commit -qm Example"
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
    names = [*map(str, paths), f"\0{account.folder}", str(account.project / "late.sock")]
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
    confined.outside("seq -f %g.pem 2001 | xargs touch")
    assert "more than 2000 closed files" in refusal()
    assert not (confined.project / ".claude").exists()
