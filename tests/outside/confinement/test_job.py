"""The terminal, signals and the exit status, through `oncegate run`."""

import fcntl
import signal
import termios

from support.gate import eventually
from support.terminal import Terminal


def test_streams_status_and_signals_are_the_programs(confined):
    confined.run("true")
    done = confined.run("cat; echo two >&2; exit 7", status=7, stdin=None, input="one")
    assert (done.stdout, done.stderr) == ("one", "two\n")
    confined.run("kill -TERM $$", status=-signal.SIGTERM)
    assert "no-such" in confined.oncegate("run", "--", "no-such", status=127).stderr
    shell = confined.start()
    shell.process.stdin.write("trap 'exit 9' TERM; echo end of output; sleep 600 & wait\n")
    shell.process.stdin.flush()
    shell.output()
    shell.process.terminate()
    assert shell.process.wait(60) == 9


def test_nothing_inside_outlives_the_program_or_the_gate(account):
    def is_free():
        with open(account.project / "notes.txt") as file:
            try:
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None
            except BlockingIOError:
                return False

    for ending in ["end", "kill"]:
        shell = account.start()
        shell.do("setsid flock notes.txt sleep 600 >/dev/null 2>&1 &")
        eventually(lambda: not is_free())
        getattr(shell, ending)()
        assert is_free() if ending == "end" else eventually(is_free)


def test_the_terminal_works_and_cannot_be_typed_into(account):
    (account.project / "push.py").write_text(
        """import fcntl, termios
for key in b"touch typed\\n":
    fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))"""
    )
    options = account.options(env=account.env | {"PS1": "outer> "})
    with Terminal(["sh", "-i"], options) as terminal:
        modes = termios.tcgetattr(terminal.inner)
        script = "echo ready $(stty size); read line; echo got $line $(stty size); exec sleep 600"
        terminal.type(f"{account.binary} run -- sh -c '{script}'\n")
        terminal.expect("ready 40 120")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        assert termios.tcgetattr(terminal.inner) == modes
        terminal.resize(30, 100)
        terminal.type("fg\n")
        eventually(lambda: termios.tcgetattr(terminal.inner) != modes)
        terminal.type("words\r")
        terminal.expect("got words 30 100")
        terminal.type("\x03")
        terminal.expect("outer> ")
        terminal.type(
            f"echo status $?; {account.binary} run -- python3 push.py; echo over $((1+1))\n"
        )
        eventually(lambda: "status 130" in terminal.text())
        terminal.expect("over 2")
        terminal.type("echo last $((1+2))\n")
        terminal.expect("last 3")
        assert termios.tcgetattr(terminal.inner) == modes
    assert not (account.project / "typed").exists()
