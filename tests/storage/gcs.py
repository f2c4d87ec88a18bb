"""As much of Cloud Storage's JSON API as gcsfs and TensorStore use, on loopback. There are objects, and no folders."""

import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

RESET = "reset"  # In place of a status: the connection is closed with no answer.


class Bucket(ThreadingHTTPServer):
    """Serves gs://bucket. `fault` takes a request's method and path, and returns a status to fail it with, or None."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self._generations, self.lock = itertools.count(1), threading.Lock()
        self.clear()

    def clear(self):
        self.objects, self.generations, self.uploads = {}, {}, {}
        self.downloads, self.strays = [], []
        self.fault = lambda method, path: None

    def put(self, name, content):
        self.objects[name], self.generations[name] = content, str(next(self._generations))

    def upload(self, folder, prefix):
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{prefix}/{file.relative_to(folder).as_posix()}", file.read_bytes())
        return f"gs://bucket/{prefix}"

    def names(self, prefix):
        return [name.removeprefix(prefix) for name in sorted(self.objects) if name.startswith(prefix)]

    def resource(self, name):
        size, generation = str(len(self.objects[name])), self.generations[name]
        return {"kind": "storage#object", "bucket": "bucket", "name": name, "size": size, "generation": generation}

    def handle_error(self, request, client_address):
        """gcsfs drops the requests that it no longer needs."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def _serve(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, unquote(self.path))
        if fault == RESET:
            self.close_connection = True
            return
        with self.server.lock:
            status, content, headers = _error(fault) if fault else self._answer(url.path)
        content = json.dumps(content).encode() if isinstance(content, dict) else content
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = do_CONNECT = _serve

    def _answer(self, path):
        found = re.fullmatch(r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?/?(.*)", path)
        if not found:
            self.server.strays.append(self.path)
        if not found or found[1] != "bucket":
            return _error(404)
        if not found[2]:
            return 200, {"kind": "storage#bucket", "name": "bucket"}, {}
        name = unquote(found[3]) or self.query.get("name")
        if self.query.get("uploadType") == "resumable":
            return self._begin_upload(name or json.loads(self.body)["name"])
        if not name:
            return self._list()
        generation = self.server.generations.get(name, "0")
        if generation == "0" and self.command != "POST":
            return _error(404)
        if self.query.get("generation", generation) != generation:
            return _error(404)
        if self.query.get("ifGenerationMatch", generation) != generation:
            return _error(412)
        if self.query.get("ifGenerationNotMatch") == generation:
            return 304, b"", {}
        return {"GET": self._get, "POST": self._upload, "DELETE": self._delete}[self.command](name)

    def _list(self):
        prefix, delimiter = self.query.get("prefix", ""), self.query.get("delimiter")
        items, prefixes = [], set()
        for rest in self.server.names(prefix):
            if delimiter and delimiter in rest:
                prefixes.add(prefix + rest.partition(delimiter)[0] + delimiter)
            else:
                items.append(self.server.resource(prefix + rest))
        return 200, {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}, {}

    def _get(self, name):
        if self.query.get("alt") != "media":
            return 200, self.server.resource(name), {}
        whole, headers = self.server.objects[name], {"x-goog-generation": self.server.generations[name]}
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = (int(span[1]), int(span[2] or len(whole)) + 1) if span else (0, None)
        if span and start >= len(whole):
            return _error(416)
        content = whole[start:end]
        self.server.downloads.append((name, len(content)))
        if not span:
            return 200, content, headers
        return 206, content, headers | {"Content-Range": f"bytes {start}-{start + len(content) - 1}/{len(whole)}"}

    def _begin_upload(self, name):
        self.server.uploads[name] = b""
        url = f"http://{self.server.address}/upload/storage/v1/b/bucket/o?upload_id=1&name={quote(name)}"
        return 200, b"", {"Location": url}

    def _upload(self, name):
        content = self.server.uploads.pop(name, b"") + self.body
        if self.headers.get("Content-Range", "").endswith("/*"):
            self.server.uploads[name] = content
            return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
        self.server.put(name, content)
        return 200, self.server.resource(name), {}

    def _delete(self, name):
        del self.server.objects[name], self.server.generations[name]
        return 204, b"", {}

    def log_message(self, *_):
        pass


def _error(status):
    return status, {"error": {"code": status, "message": f"The stand-in says {status}."}}, {}
