"""Runs the built program as a user would."""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

TIMEOUT = 300


class Program:
    """Its cache is under `home`, and it knows nothing of the developer's hub, token or proxies."""

    def __init__(self, path, home, **variables):
        self.path = path
        hidden = re.compile(r"HF_|HUGGING|VK_ADD_DRIVER|.*_proxy$", re.IGNORECASE)
        self.variables = {name: value for name, value in os.environ.items() if not hidden.match(name)}
        self.variables |= {"HF_HOME": str(home), **variables}

    def options(self, arguments, env):
        variables = {name: str(value) for name, value in (self.variables | (env or {})).items()}
        return {"args": [self.path, *map(str, arguments)], "env": variables}

    def start(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(**self.options(arguments, env), **(pipes | options))

    def run(self, *arguments, env=None, input=b"", **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        result = subprocess.run(
            **self.options(arguments, env), input=input, timeout=TIMEOUT, **(pipes | options)
        )
        result.stdout, result.stderr = (result.stdout or b"").decode(), result.stderr.decode()
        return result

    def output(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments, **options):
        return json.loads(self.output(*arguments, "--json", **options))

    def error(self, *arguments, status=1, **options):
        """The one line that a failing command must print, and nothing else."""
        result = self.run(*arguments, **options)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        assert re.fullmatch(r"error: [^\n]+\n", result.stderr), result.stderr
        return result.stderr


class Terminal:
    """The program on a pseudo-terminal of its own, where Ctrl-C raises a signal."""

    def __init__(self, program, *arguments, env=None, columns=100):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        self.process = program.start(
            *arguments,
            env={"TERM": "xterm", **(env or {})},
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def await_prompt(self):
        self.expect(">> ")
        self.await_keys()

    def await_keys(self):
        """Returns once the line editor has taken over the terminal and waits for a key."""
        deadline = time.monotonic() + TIMEOUT
        while termios.tcgetattr(self.master)[3] & termios.ICANON or not self.is_reading():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def is_reading(self):
        with open(f"/proc/{self.process.pid}/stat") as status:
            return status.read().rsplit(")", 1)[1].split()[0] == "S"

    def read_more(self):
        assert select.select([self.master], [], [], TIMEOUT)[0], self.unread
        try:
            data = os.read(self.master, 65536)
        except OSError:  # the other side has closed
            data = b""
        self.unread += data
        return bool(data)

    def expect(self, pattern):
        while not (match := re.search(pattern.encode(), self.unread, re.DOTALL)):
            assert self.read_more(), f"no {pattern!r} in {self.unread!r}"
        self.unread = self.unread[match.end() :]
        return [group.decode() for group in match.groups(b"")]

    def finish(self):
        """The rest of the output, from a program that must succeed."""
        while self.read_more():
            pass
        assert self.process.wait(TIMEOUT) == 0, self.unread
        return self.unread.decode()
