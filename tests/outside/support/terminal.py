"""A pseudo-terminal of the test's own, with a program in it."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import termios

from support.gate import eventually

ESCAPES = re.compile(rb"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*)")


class Terminal:
    def __init__(self, words, options):
        self.keys, self.inner = os.openpty()
        self.shown = b""
        self.resize(40, 120)
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.inner)
        self.process = subprocess.Popen(["setsid", "--ctty", *map(str, words)], **options | streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.keys)
        os.close(self.inner)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        self.process.wait()

    def resize(self, rows, columns):
        fcntl.ioctl(self.keys, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.keys, keys.encode())

    def text(self):
        while select.select([self.keys], [], [], 0)[0]:
            self.shown += os.read(self.keys, 65536)
        return ESCAPES.sub(b"", self.shown).decode(errors="replace")

    def expect(self, text):
        try:
            eventually(lambda: text in self.text(), 90)
        except AssertionError:
            raise AssertionError(f"no {text!r} in {self.text()[-3000:]!r}") from None
        self.shown = b""

    def wait(self):
        """Goes on reading, since a program whose terminal is full cannot end."""
        eventually(lambda: (self.text(), self.process.poll())[1] is not None, 90)
        return self.process.returncode
