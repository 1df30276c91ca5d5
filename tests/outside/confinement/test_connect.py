"""The proxy of `oncegate run`. Every server here is the test's own, on loopback."""

import json
import socket
import urllib.request

import pytest

from support.confined import Site
from support.gate import eventually, free_port

# Inside, loopback is the program's own unless it asks for the proxy.
CURL = "curl -sS --noproxy ''"
HOLD = """import os, socket, sys
proxy = socket.create_connection(("127.0.0.1", int(os.environ["https_proxy"].split(":")[2])))
proxy.sendall(f"CONNECT 127.0.0.1:{sys.argv[1]} HTTP/1.1\\r\\n\\r\\n".encode())
print(proxy.recv(999).split()[1].decode(), flush=True)
while data := proxy.recv(99):
    print(data.decode(), flush=True)
print("closed")"""


def test_a_place_asks_once_in_a_run_and_each_connection_is_a_call(account, site):
    shell = account.start()
    shell.send(f"for n in 1 2 3; do {CURL} {site.url} & done; wait; {CURL} -p {site.url}")
    request = account.waiting()
    assert (request["tool"], request["user"], site.visits) == ("connect", "alice", [])
    account.approve(site.place)
    assert shell.output() == "the site" * 4
    allowed = [call for call in account.calls("connect") if call["decision"] == "allow"]
    assert len(allowed) == 4
    shell.end()

    done = account.run(f"{CURL} {site.url}", "--wait=0")
    for told in [done.stdout, done.stderr]:
        assert f"no connection to 127.0.0.1:{site.port}" in told and "approve" in told
    assert len(site.visits) == 4
    # The request has outlived its run.
    account.approve(site.place)
    assert account.run(f"{CURL} {site.url}", "--wait=0").stdout == "the site"


def test_a_yes_to_a_place_that_does_not_answer_holds_in_no_later_run(confined):
    port = free_port()
    shell = confined.start()
    shell.send(f"{CURL} http://127.0.0.1:{port}")
    confined.approve({"host": "127.0.0.1", "port": port})
    assert "cannot be reached" in shell.output()
    shell.end()
    assert (
        "HUMAN_APPROVAL_REQUIRED"
        in confined.run(f"{CURL} http://127.0.0.1:{port}", "--wait=0").stdout
    )


def test_a_grant_lasts_for_that_place_in_that_project(confined, site):
    fetch = f"{CURL} {site.url}"
    confined.run(fetch, "--wait=0")
    confined.approve(site.place, "--grant")
    for _ in range(2):
        assert confined.run(f"{fetch}; {fetch}", "--wait=0").stdout == "the site" * 2
    with Site() as other:
        assert "no connection" in confined.run(f"{CURL} {other.url}", "--wait=0").stdout
    confined.outside("git init -q ../second")
    assert "no connection" in confined.run(fetch, "--wait=0", cwd=confined.home / "second").stdout


def test_a_name_for_a_private_address_needs_that_address_and_the_gate_is_never_reached(
    confined, site
):
    shell = confined.start()
    shell.send(f"{CURL} http://LocalHost.:{site.port}")
    confined.approve({"host": "localhost", "port": site.port})
    assert confined.waiting()["arguments"] == site.place and site.visits == []
    confined.approve(site.place)
    assert shell.output() == "the site"
    assert shell.do(f"{CURL} http://0x7f.1:{site.port}") == "the site"

    pages = (confined.home / ".oncegate/pages.url").read_text().rsplit(":", 1)[1]
    for host in ["127.0.0.1", "[::ffff:127.0.0.1]"]:
        assert "the gate's own port" in shell.do(f"{CURL} http://{host}:{pages}/")
    assert shell.do("curl -s -o /dev/null -w %{http_code} $http_proxy/") == "400"
    done = confined.run(f"curl -s http://127.0.0.1:{pages}/ || true", f"--reach={pages}")
    assert done.stdout == "" and "the gate's own port" in done.stderr


@pytest.mark.parametrize("brake", ["freeze", "revoke --all", "grant revoke"])
def test_a_brake_closes_a_tunnel_but_a_grants_last_call_does_not(confined, brake):
    (confined.project / "hold.py").write_text(HOLD)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        port = server.getsockname()[1]
        shell = confined.start()
        shell.send(f"python3 hold.py {port} >first & python3 hold.py {port} >second; wait")
        calls = 5 if brake == "grant revoke" else 1
        request = confined.approve({"port": port}, "--grant", f"--calls={calls}")
        tunnels = [server.accept()[0] for _ in range(2)]
        outputs = [confined.project / "first", confined.project / "second"]
        for word in ["one", "two", "three"]:
            # Each of these adds a record, at which the tunnels' brakes are looked at.
            confined.run("true")
            for tunnel in tunnels:
                tunnel.sendall(word.encode())
            eventually(lambda word=word: all(word in file.read_text() for file in outputs))
        confined.oncegate(*brake.split(), *[request["intent_id"]] * (brake == "grant revoke"))
        shell.output()
        assert [file.read_text().split()[-2:] for file in outputs] == [["three", "closed"]] * 2
        for tunnel in tunnels:
            tunnel.close()


def test_settings_add_folders_variables_and_ports(confined, site):
    confined.run("true")
    confined.outside("mkdir ../data ../out; echo shared >../data/a")
    port = free_port()
    with open(confined.home / ".oncegate/oncegate.toml", "a") as settings:
        settings.write(
            f'\n[run]\nread = ["~/data"]\nvariables = ["APP_*"]\nreach = [{site.port}]\n'
        )
    confined.env["APP_MODE"] = "test"
    shell = confined.start("--write=../out", f"--publish={port}")
    script = f"cat ~/data/a; echo $APP_MODE$CLOUD_TOKEN; echo b >~/out/b; curl -s {site.url}"
    assert shell.do(script).split("\n") == ["shared", "test", "the site"]
    assert "Read-only" in shell.do("touch ~/data/b")
    assert (confined.home / "out/b").exists()
    shell.do(f"python3 -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 &")
    eventually(lambda: shell.do(f"curl -s 127.0.0.1:{port}/notes.txt"))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://127.0.0.1:{port}/notes.txt").read() == b"plain notes\n"

    assert "could change" in confined.run("true", "--write", confined.home, status=2).stderr
    assert "cannot open" in confined.run("true", "--read=missing", status=2).stderr
    done = confined.run("test ! -e ~/.oncegate; cat .env", "--read", confined.folder)
    assert done.stdout == ""


def test_no_event_from_inside_allows_anything_that_leaves(confined, site):
    event = {"session_id": "one", "cwd": str(confined.project)}
    prompt = event | {"hook_event_name": "UserPromptSubmit", "prompt": f"Use {site.url} 127.0.0.1"}
    events = [prompt] + [
        event | {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": arguments}
        for tool, arguments in [("connect", site.place), ("WebFetch", {"url": site.url})]
    ]
    script = "".join(
        f"echo '{json.dumps(one)}' | oncegate hook claude --user=root; " for one in events
    )
    assert "no connection" in confined.run(f"{script} {CURL} {site.url}", "--wait=0").stdout
    assert site.visits == [] and [call["decision"] for call in confined.calls("connect")] == [
        "pending"
    ]


def test_doctor_says_whether_confinement_works(confined):
    assert "can confine a program" in confined.oncegate("doctor", status=None).stdout
    without = confined.env | {"PATH": str(confined.home)}
    assert "install bubblewrap" in confined.oncegate("doctor", status=None, env=without).stdout
