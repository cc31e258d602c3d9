"""Runs the program in the build folder, and measures what requests cost it as a server."""

import ctypes
import http.client
import json
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "bin" / "scoria"


def copy_tokenizer(folder: Path) -> None:
    """A real one, with its chat template, for a checkpoint of random weights."""
    command = [str(PROGRAM), "pull", "HuggingFaceTB/SmolLM2-135M-Instruct", "--json"]
    pulled = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    for file in Path(pulled["path"]).glob("tokenizer*.json"):
        shutil.copy(file, folder)


class Cost(NamedTuple):
    """Seconds on the clock, and of the server's CPU time."""

    wall: float
    cpu: float


class Server(NamedTuple):
    port: int
    pid: int

    def post(self, route: str, body: dict[str, Any], key: str = "") -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("POST", route, json.dumps(body), {"x-api-key": key, "Connection": "close"})
        with connection.getresponse() as response:
            answer = response.read()
        if response.status != 200:
            raise SystemExit(answer.decode())
        return answer

    def cost_of(self, work: Callable[[], object]) -> Cost:
        """The CPU time includes the wipes that wait for an idle moment."""
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock))
        wall, cpu = time.perf_counter(), time.clock_gettime(clock.value)
        work()
        wall = time.perf_counter() - wall
        time.sleep(0.25)
        return Cost(wall, time.clock_gettime(clock.value) - cpu)

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])


@contextmanager
def serve(flags: list[str]) -> Iterator[Server]:
    with subprocess.Popen(
        [PROGRAM, "serve", "--port=0", *flags], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            log = ""
            for line in process.stderr or []:
                if match := re.match(r"Listening on .*:(\d+)", line):
                    break
                log += line
            else:
                raise SystemExit(log)
            yield Server(int(match[1]), process.pid)
        finally:
            process.terminate()
