"""A real nats-server, gateways and workers on loopback."""

import ctypes.util
import json
import os
import re
import shutil
import subprocess
import time

import pytest
from support.program import TIMEOUT
from support.server import Server

BROKER = shutil.which("nats-server", path=os.environ["PATH"] + ":/usr/sbin")
WORKERS = ("ada", "bob", "eve")
# So long that only a test which shortens them ever sees them run out.
PATIENT = ("--worker-timeout", TIMEOUT, "--worker-wait", TIMEOUT, "--stall-timeout", TIMEOUT)


def require_nats():
    if not BROKER or not (os.environ.get("SCORIA_NATS_LIBRARY") or ctypes.util.find_library("nats")):
        pytest.skip("nats-server or libnats is not installed")


def eventually(holds):
    """What it gives once that is true."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def model_hash(scoria, model):
    return scoria.json("hash", model)["hash"]


class Gateway(Server):
    """`key` is one that may read the metrics."""

    def __init__(self, process, key=None):
        self.key = key
        self.attach(process)

    def metric(self, name):
        with self.send("/metrics", Authorization=f"Bearer {self.key}") as response:
            page = response.read().decode()
        match = re.search(rf"^scoria_{re.escape(name)}(?:{{.*}})? (\S+)$", page, re.MULTILINE)
        return float(match[1]) if match else 0

    def await_workers(self, count, state="ready"):
        eventually(lambda: self.metric(f'fleet_workers{{state="{state}"}}') == count)
        eventually(lambda: state != "ready" or self.metric("model_ready") == (count > 0))


class Fleet:
    """Starts the broker. All that is started through it ends with it."""

    def __init__(self, scoria, folder, settings="", scheme="nats"):
        require_nats()
        self.scoria, self.folder, self.processes = scoria, folder, []
        for name in WORKERS:
            scoria.output("fleet", "add", name, "--folder", folder)
        (folder / "nats.conf").write_text(f"include users.conf\n{settings}\n")
        self.port = -1
        self.start_broker()
        self.url = f"{scheme}://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.wait()

    def start_broker(self):
        """On the same port as before."""
        flags = ["-c", "nats.conf", "-a", "127.0.0.1", "-p", self.port, "--ports_file_dir", ".", "-l", "log"]
        self.broker = subprocess.Popen([BROKER, *map(str, flags)], cwd=self.folder)
        self.processes.append(self.broker)
        ports = self.folder / f"nats-server_{self.broker.pid}.ports"
        eventually(lambda: self.broker.poll() is not None or (ports.exists() and ports.read_text()))
        assert self.broker.poll() is None, (self.folder / "log").read_text()
        self.port = int(json.loads(ports.read_text())["nats"][0].rpartition(":")[2])

    def credentials(self, worker=None):
        return self.folder / (f"workers/{worker}.json" if worker else "gateway.json")

    def flags(self, worker=None):
        return ["--nats", self.url, "--credentials", self.credentials(worker)]

    def start(self, program, *arguments, **options):
        self.processes.append(program.start(*arguments, **options))
        return self.processes[-1]

    def start_gateway(self, *flags, key=None):
        return Gateway(self.start(self.scoria, "gateway", *self.flags(), "--port", 0, *PATIENT, *flags), key)

    def start_worker(self, name, *flags):
        flags = [*self.flags(name), "--device", "cpu", "--threads", 1, *flags]
        return self.start(self.scoria, "worker", *flags, stderr=None)

    def table(self, *names):
        """What `scoria fleet` says of each worker, once it has heard of all these."""

        def look():
            rows = {row["worker"]: row for row in self.scoria.json("fleet", *self.flags(), "--wait", 1.2)}
            return rows if rows.keys() >= set(names) else None

        return eventually(look)


class FleetServer(Gateway):
    """Stands in for `scoria serve`: two gateways, which take turns, and three workers."""

    def __init__(self, fleet, flags, start_worker, key):
        self.fleet, self.key = fleet, key
        try:
            self.gateways = [fleet.start_gateway(*flags, key=key) for _ in range(2)]
            self.workers = [start_worker(name) for name in WORKERS]
            for gateway in self.gateways:
                gateway.await_workers(len(WORKERS))
        except BaseException:
            fleet.__exit__()
            raise
        self.switch_gateway()

    def __exit__(self, *_):
        self.fleet.__exit__()

    def switch_gateway(self):
        self.gateways.reverse()
        current = self.gateways[0]
        self.process, self.log, self.url, self.port = current.process, current.log, current.url, current.port


def serve_fleet(scoria, folder, model, *flags, name="model", worker_flags=(), key=None):
    fleet = Fleet(scoria, folder)
    flags = ["--model", f"{name}={model_hash(scoria, model)}", *flags]
    return FleetServer(
        fleet, flags, lambda worker: fleet.start_worker(worker, "--model", model, *worker_flags), key
    )
