"""The benchmark's parts. Each prints its rows: a median, with the range of its rounds."""

import argparse
import collections
import functools
import importlib
import json
import os
import subprocess
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles

from api import measure as measure_api
from bystander import measure as measure_bystander
from growth import measure as measure_growth
from growth import peak_mb
from long_log import measure as measure_long_log
from playwright.sync_api import sync_playwright
from replicas import measure as measure_replicas
from rows import row
from wrk import ARGUMENTS, HERE, Loaded, Opa, resident_mb, start_to_first_decision, uncached_module

from support import packages
from support.databases import Cable, Postgres, Redis
from support.desk import Desk, launch
from support.gate import ALICE, BINARY, PAY, ROOMY, TARGET, Gate, free_port, pay, refund
from support.hooked import Hooked
from support.load import callers, drill, http_drill
from support.programs import listening
from support.wire import RECORDER, Wire

ROUNDS, SECONDS, USERS = 5, 3, 100


def p95_ms(seconds):
    return [quantiles(seconds, n=20)[-1] * 1000]


def new_gate(policy=ROOMY, ledger=None):
    gate = Gate(tempfile.mkdtemp(dir=FOLDER))
    GATES.append(gate)
    return gate.init(policy, f'[ledger]\nurl = "{ledger}"' if ledger else "")


def in_rust(*arguments):
    measures = collections.defaultdict(list)
    for line in subprocess.check_output([rust_benchmark(), *arguments], text=True).splitlines():
        name, microseconds = line.split("\t")
        measures[name].append(float(microseconds))
    return measures


@functools.cache
def rust_benchmark():
    build = [
        "cargo",
        "build",
        "-q",
        "--release",
        "--workspace",
        "--bench=in_process",
        "--message-format=json",
    ]
    artifacts = map(json.loads, subprocess.check_output(build).splitlines())
    return next(a["executable"] for a in artifacts if "in_process" in (a.get("executable") or ""))


def http():
    gate, port = Loaded(new_gate()), free_port()
    opa = Opa(OPTIONS.peer, port)
    runs = {
        "OPA": lambda: opa.authorize(FOLDER, SECONDS),
        "authorize": lambda: gate.authorize(SECONDS, USERS),
        "redeem": lambda: gate.redeem(SECONDS, USERS),
        "check": lambda: gate.check(SECONDS, USERS),
    }
    with listening(port, *opa.command, stderr=subprocess.DEVNULL):
        rounds = [{name: run() for name, run in runs.items()} for _ in range(ROUNDS)]
    rate = {name: [loads[name].per_second for loads in rounds] for name in runs}
    p99 = {name: [loads[name].p99_ms for loads in rounds] for name in runs}
    row("OPA over HTTP, storing nothing", rate["OPA"], "/s")
    for name, least in [("authorize", 4), ("redeem", 3), ("check", 6)]:
        row(f"HTTP `{name}`", rate[name], "/s", rate["OPA"], "OPA", f"at least {least}")
    row("p99 of HTTP `authorize`", p99["authorize"], " ms", p99["OPA"], "OPA", "under 1")


def start():
    gate, port = new_gate(), free_port()
    opa, key, url = Opa(OPTIONS.peer, port), gate.app_key(), f"http://127.0.0.1:{port}/v1/authorize"
    serve, place = [BINARY, "serve", f"--listen=127.0.0.1:{port}"], {"cwd": gate.folder}
    rounds = [
        start_to_first_decision(serve, url, key, refund(18, **ALICE), env=gate.env, **place)
        + start_to_first_decision(opa.command, opa.url, "", opa.body)
        for _ in range(3 * ROUNDS)
    ]
    own_ms, own_mb, opa_ms, opa_mb = zip(*rounds, strict=True)
    row("Start to first decision", own_ms, " ms", opa_ms, "OPA", "at most 1")
    row("Idle memory", own_mb, " MB", opa_mb, "OPA", "at most 1")
    issue = ["issue", "create_refund", json.dumps(ARGUMENTS), "--user=a", "--agent=b"]
    times = timeit.repeat(lambda: gate.run(*issue, "--permission=*:*"), number=1, repeat=15)
    row("`oncegate issue`, a whole process", [t * 1000 for t in times], " ms", target="under 50 ms")


def swap():
    gate, steady, swapping = Loaded(new_gate()), [], []
    rate = gate.authorize(SECONDS, USERS).per_second / 4
    quarter = functools.partial(gate.authorize, 6, USERS, connections=int(rate / 160), pause=5)
    for _ in range(ROUNDS):
        steady.append(quarter().p99_ms)
        module = uncached_module(FOLDER)
        push = ["policy", "push", "policy.toml", "--module", module, "--activate"]
        with ThreadPoolExecutor() as pool:
            load = pool.submit(quarter)
            time.sleep(0.3)
            gate.gate.run("--server", gate.server.url, "--key", gate.key, *push)
        swapping.append(load.result().p99_ms)
    row("p99 at quarter load, in a swap", swapping, " ms", steady, "steady", "at most 2")


@functools.cache
def million():
    gate, memory, count = Loaded(new_gate()), [], 0
    while count < 1_000_000:
        count += gate.authorize(5, USERS).correct
        memory.append(resident_mb(gate.server.process))
    gate.server.stop()
    row("Memory during a million decisions", memory, " MB", target="under 150 MB, flat")
    stored = (gate.gate.dir / "ledger.sqlite").stat().st_size
    row("Stored for each decision", [stored / count], " bytes")
    return gate.gate, count


def audit():
    gate, count = million()
    gate.run("audit", "checkpoint")
    for command, least in [("audit verify", 100), ("audit replay", 10), ("policy backtest", 10)]:
        arguments = command.split() + ["policy.toml"] * command.startswith("policy")
        began = time.monotonic()
        peak = peak_mb(gate, *arguments)
        rate = count / (time.monotonic() - began)
        row(f"`{command}`, a million records", [rate], "/s", target=f"{least},000/s")
        row("Its peak memory", [peak], " MB", target="under 200 MB")


def long_log():
    measure_long_log(FOLDER, OPTIONS.small)


def growth():
    measure_growth(FOLDER, OPTIONS.small)


def library():
    took = in_rust(*([] if OPTIONS.short_log else [million()[0].dir]))
    for measure, name, floor, most in [
        ("A bare fresh instance", "instance", None, None),
        ("The same with an empty call", "empty call", None, None),
        ("`check`", "check", "empty call", 2.5),
        ("`check`", "check", "instance", 4),
        ("`check` among 5,000 tools", "check among 5000 tools", "check", 1.1),
        ("A bare durable SQLite commit", "commit", None, None),
        ("`authorize`, one caller", "authorize", "commit", 2),
        ("`redeem`, one caller", "redeem, 1 caller", "commit", 3),
        ("`redeem`, 64 callers", "redeem, 64 callers", "commit", None),
        ("`authorize` after a million records", "authorize, long log", "authorize", 1.3),
        ("`authorize`, 100,000 charges in its window", "authorize, rolling", "authorize", 1.3),
        ("`authorize` in a task of 10,000 facts", "authorize, in a task", "authorize", 1.3),
        ("`task begin` with a 10 KB prompt", "task begin", "authorize", 10),
    ]:
        if name in took:
            row(measure, took[name], " µs", took.get(floor), floor, f"at most {most}" * bool(most))
    for size in ["10 KB", "100 KB", "1 MB", "1 MB and no escapes"]:
        times = [us / 1000 for us in took[f"authorize, {size}"]]
        row(f"`authorize` with {size}", times, " ms", target="under 20 ms" * ("MB" in size))
    loads = [us / 1000 for us in took["load 5000 tools"]]
    row("Loading 5,000 tools", loads, " ms", target="under 1 s")


def python():
    packages.import_wheel(packages.build_wheel(FOLDER / "wheel", "release"))
    gate = new_gate()
    os.environ["ONCEGATE_CACHE_DIR"] = gate.env["ONCEGATE_CACHE_DIR"]
    embedded = importlib.import_module("oncegate").Gate.open(gate.dir)

    def check():
        assert embedded.check("create_refund", ARGUMENTS, **ALICE)

    own, rust = [], []
    for _ in range(3 * ROUNDS):
        rust += in_rust("check")["check"]
        own.append(min(timeit.repeat(check, number=1000, repeat=3)) * 1000)
    row("`check` from Python", own, " µs", rust, "Rust", "at most 1.5")


def freeze():
    gate = Loaded(new_gate())
    delays = http_drill([gate.server], gate.key, 100)
    row("p95 from `freeze` to the last write", p95_ms(delays), " ms", target="under 50 ms")


def mcp():
    tools = ROOMY.replace("tools.create_refund", "tools.pay").replace("read_order", "look")
    gate = new_gate(tools)
    proxy = functools.partial(Wire, [BINARY, "mcp", "--", *RECORDER], cwd=gate.folder, env=gate.env)
    direct, *gated = (
        wire.initialize()
        for wire in [Wire(RECORDER), *(proxy(stderr=subprocess.DEVNULL) for _ in range(5))]
    )

    def each_ms(wire):
        times = timeit.repeat(lambda: wire.call("pay", **ARGUMENTS), number=1, repeat=500)
        return median(times) * 1000

    added, lone = [], []
    for _ in range(ROUNDS):
        added.append(each_ms(gated[0]) - each_ms(direct))
        lone.append(in_rust("authorize")["authorize"][0] / 1000)
    assert gate.json("budgets")[0]["spent"] == f"{18 * 500 * ROUNDS}.00"
    row("Added to an MCP call", added, " ms", lone, "a lone `authorize`", "at most 3")

    free = collections.deque(gated[1:])

    def write():
        wire = free.popleft()
        result = wire.call("pay", **ARGUMENTS)
        free.append(wire)
        return not result["isError"]

    def read():
        return not gated[0].call("look", order_id="7")["isError"]

    delays = drill(write, read, lambda: gate.run("freeze"), lambda: gate.run("thaw"), 40, 4)
    row(
        "p95 from `freeze` to an MCP server's last write", p95_ms(delays), " ms", target="under 1 s"
    )
    for wire in [direct, *gated]:
        wire.close()


def ledgers():
    for kind in [Postgres, Redis]:
        with kind() as database:
            name, gate = kind.__name__, Loaded(new_gate(ledger=database.new_url()))
            for users, whose in [(USERS, f"{USERS} budgets"), (1, "one budget")]:
                rates = [gate.authorize(SECONDS, users).per_second for _ in range(ROUNDS)]
                row(f"HTTP `authorize` on {name}, {whose}", rates, "/s", target="5,000/s")
            delays = http_drill([gate.server, gate.gate.serve(), gate.gate.serve()], gate.key, 60)
            row(
                f"p95 of `freeze`, 3 replicas on {name}",
                p95_ms(delays),
                " ms",
                target="under 100 ms",
            )
            row(f"Slowest answer with {name} cut off", [outage(database)], " s", target="under 2 s")
            stop_gates()


def replicas():
    measure_replicas(new_gate)


def outage(database):
    cable, times = Cable(database.port), []
    gate = Loaded(new_gate(ledger=database.new_url(cable.port)))

    def call():
        post = functools.partial(gate.server.post, "/v1/authorize", gate.key, refund(1, **ALICE))
        times.append(timeit.timeit(post, number=1))

    with callers(*[call] * 32):
        for cable.is_cut, seconds in [(False, 1), (True, 6), (False, 1)]:
            time.sleep(seconds)
    return max(times)


def bystander():
    measure_bystander(FOLDER, OPTIONS.small, OPTIONS.trial)


def inbox():
    loads, measure = {}, "performance.getEntriesByType('navigation')[0].loadEventEnd"
    with sync_playwright() as playwright:
        browser, pages = launch(playwright), {}
        for count in [10, 1000]:
            GATES.append(Gate(tempfile.mkdtemp(dir=FOLDER)))
            desk = Desk(GATES[-1], browser)
            desk.start(PAY, "[limits]\npending_per_agent = 1000")
            pages[count] = desk.enrol("bob", viewport={"width": 360, "height": 740}).page
            for number in range(count):
                desk.propose(pay(1 + number % 99, f"payee{number}"))
        for count, page in list(pages.items()) * 3 * ROUNDS:
            page.reload()
            page.wait_for_timeout(200)
            loads.setdefault(count, []).append(page.evaluate(measure))
    row("The inbox in Chromium, 10 waiting", loads[10], " ms")
    row("The same, 1,000 waiting", loads[1000], " ms", loads[10], "10 waiting", "at most 3")


def hook():
    GATES.append(Gate(tempfile.mkdtemp(dir=FOLDER)))
    hooked, look = Hooked(GATES[-1]), {"command": "git log --oneline | head -n 5"}
    hooks, versions = [], []
    for _ in range(10 * ROUNDS):
        started = time.perf_counter()
        assert hooked.refusal("Bash", look) == ""
        hooks.append((time.perf_counter() - started) * 1000)
        versions.append(timeit.timeit(lambda: hooked.run("--version"), number=1) * 1000)
    target = "under 2.5"
    row("`oncegate hook`, a whole process", hooks, " ms", versions, "`--version`", target)


def api():
    GATES.append(Gate(tempfile.mkdtemp(dir=FOLDER)))
    measure_api(GATES[-1], FOLDER, ROUNDS, SECONDS)


def rules():
    rule = """
        [rules.r{0}]
        tools = "create_refund"
        when = 'args.amount > money("{0}00 CNY")'
        then = "ask"
    """
    ten = "".join(rule.format(number) for number in range(1, 11))
    layered = new_gate()
    for number in range(1, 4):
        policy = layered.write("layer.toml", rule.format(number))
        layered.run("policy", "push", policy, "--layer", f"l{number}", "--activate")
    gates = [Loaded(gate) for gate in [new_gate(), new_gate(ROOMY + ten), layered]]
    rounds = [
        [1e6 / gate.authorize(SECONDS, USERS).per_second for gate in gates] for _ in range(ROUNDS)
    ]
    plain, ruled, stacked = zip(*rounds, strict=True)
    row("HTTP `authorize` under ten rules", ruled, " µs", plain, "none", "under 1.15")
    row("HTTP `authorize` under three more layers", stacked, " µs", plain, "none", "under 1.5")


def stop_gates():
    for gate in GATES:
        for server in gate.servers:
            server.stop()


PARTS = [http, start, swap, library, python, audit, freeze, mcp, ledgers, bystander, inbox, hook]
PARTS += [long_log, growth, api, rules, replicas]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=", ".join(part.__name__ for part in PARTS))
parser.add_argument("--peer", type=Path, default=HERE, help="a folder with another policy for OPA")
parser.add_argument(
    "--short-log", action="store_true", help="make no million records for `library`"
)
parser.add_argument("--trial", help="only this one of `bystander`, such as flooding")
parser.add_argument("--small", action="store_true", help="only see that a long part runs")
OPTIONS, GATES = parser.parse_args(), []
if unknown := set(OPTIONS.parts) - {part.__name__ for part in PARTS}:
    parser.error(f"there is no part named {unknown.pop()}")

print("| Measure | Result | Ratio | Target |\n|---|---|---|---|")
# The system's temporary folder may be in memory, where a sync costs nothing.
with tempfile.TemporaryDirectory(dir=TARGET) as folder:
    FOLDER = Path(folder)
    for part in PARTS:
        if part.__name__ in OPTIONS.parts or not OPTIONS.parts:
            try:
                part()
            finally:
                stop_gates()
