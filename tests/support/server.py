"""`scoria serve` on a free loopback port."""

import http.client
import json
import re
import signal

from support.program import TIMEOUT


class Server:
    def __init__(self, program, *flags):
        self.attach(program.start("serve", "--port", 0, *flags))

    def attach(self, process):
        self.process = process
        self.log = ""
        while not (match := re.search(r"Listening on (http://127\.0\.0\.1:(\d+))\n", self.log)):
            line = self.process.stderr.readline().decode()
            assert line, self.log
            self.log += line
        self.url, self.port = match[1], int(match[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        """The exit status after SIGTERM."""
        self.process.send_signal(signal.SIGTERM)
        self.log += self.process.communicate(timeout=TIMEOUT)[1].decode()
        return self.process.returncode

    def send(self, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, data, {"Connection": "close", **headers})
        return connection.getresponse()

    def json(self, path, body=None, status=200, **headers):
        with self.send(path, body, **headers) as response:
            reply = json.load(response)
        assert response.status == status, reply
        return reply

    def metrics(self):
        """Each sample's value, by its name with labels and by its name alone."""
        with self.send("/metrics") as response:
            samples = re.findall(r"^(\w+)(\{.*\})? (\S+)$", response.read().decode(), re.MULTILINE)
        return {key: float(value) for name, labels, value in samples for key in (name, name + labels)}
