"""Runs the jobs of see.cpp."""

import json
import subprocess

import numpy as np
import pytest


class Refused(Exception):
    pass


class See:
    def __init__(self, build, folder):
        self.folder = folder
        self.process = subprocess.Popen(
            [build / "tests" / "see"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def file(self, content, name="image"):
        (self.folder / name).write_bytes(content)
        return self.folder / name

    def run(self, dtype, **job):
        print(json.dumps(job | {"output": self.folder / "output"}, default=str), file=self.process.stdin)
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        if "no_device" in reply:
            pytest.skip(reply["no_device"])
        if "error" in reply:
            raise Refused(reply["error"])
        return reply, np.fromfile(self.folder / "output", dtype)

    def pixels(self, content, **job):
        reply, values = self.run(np.uint8, job="pixels", image=self.file(content), **job)
        return values.reshape(reply["height"], reply["width"], 3)

    def features(self, content, **job):
        reply, values = self.run(np.float32, job="features", image=self.file(content), **job)
        return values.reshape(reply["rows"] * reply["columns"], -1)

    def logits(self, messages, **job):
        """The prompt's tokens, the generated ones, and the logits that chose each of those."""
        reply, values = self.run(np.float32, job="logits", messages=messages, **job)
        return reply["prompt"], reply["tokens"], values.reshape(len(reply["tokens"]), -1)
