"""The Hugging Face hub's protocol on loopback, with faults to order."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

MODEL = "acme/tiny"


def is_large(name):
    return name.endswith(".safetensors")


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def etag_of(name, content):
    return hashlib.sha256(content).hexdigest() if is_large(name) else git_hash(content)


@dataclass
class Seen:
    method: str
    path: str
    port: int
    headers: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except OSError:  # clients here are killed and give up on purpose
            pass

    def reply(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        for name, value in ({"Content-Length": length or len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server.hub
        headers = {name.lower(): value for name, value in self.headers.items()}
        hub.requests.append(Seen(self.command, self.path, self.server.server_port, headers))
        path = urlsplit(self.path).path
        if hub.status:
            return self.reply(hub.status, b"refused", {"X-Error-Message": "so says the mock"})
        if match := re.fullmatch(r"/(?:storage|api/resolve-cache)/(\w+)/(.+)", path):
            return self.send_file(match[2], hub.commits[match[1]][match[2]], {"X-Repo-Commit": match[1]})
        if hub.token and headers.get("authorization") != f"Bearer {hub.token}":
            return self.reply(401)
        if match := re.fullmatch(rf"/api/models/{MODEL}/(revision|tree)/([^/]+)", path):
            if commit := hub.commit_of(unquote(match[2])):
                return self.reply(200, hub.listing(commit) if match[1] == "revision" else hub.tree(commit))
        if match := re.fullmatch(rf"/{MODEL}/resolve/([^/]+)/(.+)", path):
            commit = hub.commit_of(unquote(match[1]))
            if commit and match[2] in hub.commits[commit]:
                return self.resolve(commit, match[2])
        return self.reply(404)

    do_HEAD = do_GET

    def resolve(self, commit, name):
        hub = self.server.hub
        content = hub.commits[commit][name]
        etag = f'"{hub.etags.get(name, etag_of(name, content))}"'
        headers = {"X-Repo-Commit": commit}
        if not hub.redirects:
            return self.send_file(name, content, headers | {"ETag": etag})
        headers["X-Linked-Etag"] = etag
        if is_large(name):
            headers["X-Linked-Size"] = hub.sizes.get(name, len(content))
            return self.reply(
                302, b"Found", headers | {"Location": f"{hub.storage_url}/storage/{commit}/{name}"}
            )
        return self.reply(307, b"Moved", headers | {"Location": f"/api/resolve-cache/{commit}/{name}"})

    def send_file(self, name, content, headers):
        hub = self.server.hub
        headers = {"ETag": '"of-the-storage"' if is_large(name) else f'W/"{git_hash(content)}"'} | headers
        if self.command == "HEAD":
            return self.reply(200, headers=headers, length=hub.sizes.get(name, len(content)))
        fault = hub.faults[name].pop(0) if hub.faults.get(name) else None
        if isinstance(fault, int):
            return self.reply(fault)
        if fault == "corrupt":
            content = content[:-1] + bytes([content[-1] ^ 1])
        if fault == "too long":
            content += b"more"
        status = 200
        if (match := re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))) and hub.honours_ranges:
            status, first = 206, int(match[1]) // (2 if fault == "wrong range" else 1)
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
            content = content[first:]
        sent = {"cut": len(content) // 2, "pause": len(content) // 2, "drop": 0}.get(fault, len(content))
        self.reply(status, content[:sent], headers, length=len(content))
        if fault == "pause":
            hub.resume.wait()
            self.wfile.write(content[sent:])
        self.close_connection = fault in ("cut", "drop")


class MockHub:
    """Serves MODEL. Large files come from a second address, as the hub's come from another host."""

    def __init__(self, tls=None):
        self.commits, self.refs = {}, {}
        self.requests = []
        self.redirects = True  # as the hub does; a mirror answers directly
        self.honours_ranges = True
        self.token = None  # that requests must carry
        self.status = None  # of every answer
        self.faults = {}  # by file: what befalls each GET in turn
        self.resume = threading.Event()  # ends a "pause"
        self.etags, self.sizes, self.listing_text = {}, {}, None  # in place of the true ones
        self.servers = [ThreadingHTTPServer((host, 0), Handler) for host in ("127.0.0.1", "127.0.0.2")]
        for server in self.servers:
            server.hub = self
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        scheme = "https" if tls else "http"
        self.url, self.storage_url = (
            f"{scheme}://{s.server_address[0]}:{s.server_port}" for s in self.servers
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.resume.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, files, ref="main"):
        commit = git_hash(repr(files).encode())
        self.commits[commit], self.refs[ref] = files, commit
        return commit

    def commit_of(self, revision):
        return revision if revision in self.commits else self.refs.get(revision)

    def listing(self, commit):
        siblings = [{"rfilename": name} for name in self.commits[commit]]
        return self.listing_text or json.dumps({"id": MODEL, "sha": commit, "siblings": siblings}).encode()

    def tree(self, commit):
        files = self.commits[commit].items()
        return json.dumps(
            [{"type": "file", "path": n, "size": len(c), "oid": git_hash(c)} for n, c in files]
        ).encode()

    def downloads(self, name):
        """The requests that were answered with this file's content."""
        gets = [seen for seen in self.requests if seen.method == "GET" and seen.path.endswith(f"/{name}")]
        return [seen for seen in gets if not self.redirects or "/resolve/" not in seen.path]
