"""The real server, on a model whose replies a test writes."""

import subprocess
import threading
from collections import deque

from support import wire
from support.fleet import Fleet, FleetServer
from support.program import Program
from support.server import Server

KEY = "dummy"
NOT_FINITE = -1  # a token that fails its request


class ScriptedServer(Server):
    """Each prompt takes the next of `replies`: text, token ids, or a function that turns it into either."""

    def __init__(self, build, folder, dialect, template, window=8192):
        self.dialect = dialect
        self.replies = deque()
        self.prompts = []  # as the device saw them
        program = Program(build / "tests" / "scripted_server", folder)
        checkpoint = dialect.write_checkpoint(folder, template)
        self.attach(program.start(checkpoint, window, KEY, stdin=subprocess.PIPE))
        self.player = threading.Thread(target=self.play, args=[self.process], daemon=True)
        self.player.start()

    def __exit__(self, *details):
        self.process.kill()
        self.player.join()
        super().__exit__(*details)

    def play(self, process):
        for line in process.stdout:
            self.prompts.append(self.dialect.decode(map(int, line.split())))
            reply = self.replies.popleft() if self.replies else [NOT_FINITE]
            reply = reply(self.prompts[-1]) if callable(reply) else reply
            tokens = self.dialect.encode(reply) if isinstance(reply, str) else reply
            process.stdin.write(" ".join(map(str, tokens)).encode() + b"\n")
            process.stdin.flush()

    def will_say(self, text="", **parts):
        self.replies.append(self.dialect.reply(text, **parts))

    def forget(self):
        self.replies.clear()
        self.prompts.clear()

    def post(self, path, body, status=200):
        """The checked body, or the events of a stream."""
        with self.send(path, body, Authorization=f"Bearer {KEY}") as response:
            text = response.read().decode()
        assert response.status == status, text
        return wire.check(path.partition("?")[0], status, response.headers["content-type"], text)


class ScriptedFleet(FleetServer, ScriptedServer):
    """The same through gateways. Its workers all play from the one script."""

    def __init__(self, build, folder, dialect, template, window=8192):
        self.dialect = dialect
        self.replies = deque()
        self.prompts = []
        fleet = Fleet(Program(build / "bin" / "scoria", folder), folder / "fleet")
        program = Program(build / "tests" / "scripted_server", folder)
        checkpoint = dialect.write_checkpoint(folder, template)

        def start_worker(name):
            arguments = [checkpoint, window, fleet.url, fleet.credentials(name)]
            process = fleet.start(program, *arguments, stdin=subprocess.PIPE, stderr=None)
            threading.Thread(target=self.play, args=[process], daemon=True).start()
            return process

        model = f"scripted={program.output(checkpoint).strip()}"
        super().__init__(fleet, ["--model", model, "--api-key", KEY, "--keep-alive", 0.1], start_worker, KEY)

    def forget(self):
        super().forget()
        self.switch_gateway()
