"""What `oncegate run` costs: its start beside sandbox-runtime's, and a hook and a build inside."""

import argparse
import json
import os
import resource
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from support.confined import Confined

FILES = 10_000
BUILD = "ls src/*.c | xargs -n 1 -P 2 cc -O1 -c -o /dev/null"
SOURCE = (
    '#include <stdio.h>\n#include <stdlib.h>\nint f{0}(int a) {{ return printf("%d", a * {0}); }}\n'
)
COLD = """export ONCEGATE_CACHE_DIR=$HOME/cold-$1
seq $1 | xargs -P 0 -I @ $0 policy check ~/.oncegate/policy.toml"""
# Inside, the gate's share of the work is in another process, so this counts the clock.
HOOKS = """import json, statistics, subprocess, time
event = {"hook_event_name": "PreToolUse", "session_id": "one", "tool_name": "Bash"}
event = json.dumps(event | {"tool_input": {"command": "git log --oneline | head -n 5"}}).encode()
def ms(*words):
    start = time.monotonic()
    subprocess.run(["oncegate", *words], input=event, capture_output=True, check=True)
    return (time.monotonic() - start) * 1000
pairs = [(ms("hook", "claude"), ms("--version")) for _ in range(99)]
print(*map(statistics.median, zip(*pairs)))"""


def cost(confined, words):
    """Seconds of processor time, and on the clock."""

    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, start = used(), time.monotonic()
    confined.call(words, 0)
    return used() - before, time.monotonic() - start


def compare(confined, commands, rounds):
    """Medians. The commands take turns, so that each meets the same load."""
    costs = [[cost(confined, words) for words in commands] for _ in range(rounds + 1)][1:]
    return [
        [statistics.median(turn[command][kind] for turn in costs) for kind in range(2)]
        for command in range(len(commands))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="sandbox-runtime's command, `srt`")
    parser.add_argument(
        "--sources", type=int, default=400, help="how many files the build compiles"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        confined = Confined(Path(cache))
        try:
            measure(confined, arguments)
        finally:
            confined.close()


def measure(confined, arguments):
    for number in range(FILES):
        file = confined.project / f"part{number // 500}/module{number // 10}/file{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(number))
    for number in range(arguments.sources):
        (confined.project / f"src/{number}.c").write_text(SOURCE.format(number))
    confined.outside("echo .env >.gitignore; git add -A; git commit -qm Files")
    tools = {os.path.dirname(shutil.which(name)) for name in ["node", "rg", "socat"]}
    peers = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [".env"], "allowWrite": ["."], "denyWrite": []},
    }
    (confined.home / ".srt-settings.json").write_text(json.dumps(peers))
    run = [confined.binary, "run", "--"]
    peer = ["env", f"PATH={os.pathsep.join([*tools, confined.env['PATH']])}", arguments.peer]

    (own, _), (peers, _) = compare(confined, [[*run, "true"], [*peer, "true"]], 9)
    print(f"Processor time of `true` among {FILES} files: {own * 1000:.0f} ms in `oncegate run`,")
    print(f"  {peers * 1000:.0f} ms in sandbox-runtime, a share of {own / peers:.2f}")
    hook, version = map(float, confined.call([*run, "python3", "-c", HOOKS], 0).stdout.split())
    print(f"A hook inside: {hook:.1f} ms, {hook / version:.2f} times `--version`")
    one, many = (cost(confined, ["sh", "-c", COLD, confined.binary, count])[0] for count in [1, 8])
    print(f"On a cold cache: {one:.1f} s of processor time for one, {many:.1f} s for 8 at once")
    build = ["sh", "-c", BUILD]
    (_, inside), (_, outside) = compare(confined, [[*run, *build], build], 5)
    print(f"A build of {arguments.sources} C files: {inside:.2f} s inside, with the start,")
    print(f"  {outside:.2f} s outside, {inside / outside - 1:+.1%}")


if __name__ == "__main__":
    main()
