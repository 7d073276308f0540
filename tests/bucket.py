"""A stand-in for Cloud Storage on loopback: as much of its JSON API as gcsfs and tensorstore use."""

import base64
import email
import hashlib
import itertools
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

NAME = "shelf"
_TIME = "2026-01-01T00:00:00.000Z"


class Bucket:
    def __init__(self):
        self.objects, self.environ, self.read_only = {}, {}, False
        self._uploads, self._counter, self._lock = {}, itertools.count(1), threading.RLock()

    def answer(self, method, url, headers, body):
        """The status, the content and the headers."""
        parts = urlsplit(url)
        query, found = dict(parse_qsl(parts.query)), re.search(r"/b/([^/]+)(/o)?(?:/(.*))?", parts.path)
        if parts.path.startswith("/batch"):
            return self._batch(body)
        if not found or found[1] != NAME:
            return _error(404)
        if self.read_only and method != "GET":
            return _error(403)
        name = unquote(found[3] or query.get("name", ""))
        with self._lock:
            generation = self.objects.get(name, (0, b""))[0]
            if int(query.get("ifGenerationMatch", generation)) != generation:
                return _error(412)
            if generation and int(query.get("ifGenerationNotMatch", -1)) == generation:
                return 304, b"", {}
            if parts.path.startswith("/upload"):
                return self._upload(name, query, headers, body)
            if not name:
                return 200, self._list(query) if found[2] else {"kind": "storage#bucket", "name": NAME}, {}
            source, _, target = name.partition(f"/rewriteTo/b/{NAME}/o/")
            if source not in self.objects:
                return _error(404)
            if target:
                return 200, {"done": True, "resource": self._put(target, self.objects[source][1])}, {}
            if method == "DELETE":
                del self.objects[name]
                return 204, b"", {}
            return self._download(name, headers) if query.get("alt") == "media" else (200, self._about(name), {})

    def _about(self, name):
        generation, content = self.objects[name]
        about = {"kind": "storage#object", "bucket": NAME, "name": name, "size": str(len(content))}
        about |= {"md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode()}
        return about | {"generation": str(generation), "updated": _TIME, "timeCreated": _TIME}

    def _put(self, name, content):
        self.objects[name] = next(self._counter), content
        return self._about(name)

    def _list(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            if query.get("delimiter") and "/" in (rest := name.removeprefix(prefix)):
                folders.add(f"{prefix}{rest.partition('/')[0]}/")
            elif query.get("startOffset", "") <= name < query.get("endOffset", "\uffff"):
                items.append(self._about(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def _download(self, name, headers):
        generation, content = self.objects[name]
        sent = {"x-goog-generation": generation}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", ""))):
            return 200, content, sent
        start, stop = int(span[1]), min(int(span[2] or len(content)) + 1, len(content))
        return 206, content[start:stop], sent | {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"}

    def _upload(self, name, query, headers, body):
        if "upload_id" in query:
            name, content = self._uploads[query["upload_id"]]
            content += body
            if headers["Content-Range"].endswith("/*"):
                return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
            body = bytes(content)
        elif query["uploadType"] == "resumable":
            self._uploads[own := str(next(self._counter))] = json.loads(body)["name"], bytearray()
            return 200, b"", {"Location": f"http://{headers['Host']}/upload/storage/v1/b/{NAME}/o?upload_id={own}"}
        elif query["uploadType"] == "multipart":
            message = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\n\n".encode() + body)
            about, body = (part.get_payload(decode=True) for part in message.get_payload())
            name = json.loads(about)["name"]
        return 200, self._put(name, body), {}

    def _batch(self, body):
        statuses = [self.answer("DELETE", url, {}, b"")[0] for url in re.findall(r"DELETE (\S+)", body.decode())]
        text = "".join(f"--part\nContent-Type: application/http\n\nHTTP/1.1 {own} Done\n\n" for own in statuses)
        return 200, f"{text}--part--".encode(), {"Content-Type": "multipart/mixed; boundary=part"}


def _error(status):
    return status, {"error": {"code": status, "message": {403: "Forbidden", 404: "Not found"}.get(status, "No")}}, {}


@contextmanager
def serving(empty_folder):
    """Its `environ` sends every client here, with no credentials, and keeps them from looking for any."""
    bucket = Bucket()

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content, headers = bucket.answer(self.command, self.path, self.headers, body)
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json", "Content-Length": len(content)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def handle(self):
            with suppress(ConnectionError):  # gcsfs drops a request when another has answered its question
                super().handle()

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        bucket.environ = dict.fromkeys(("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), f"http://{host}")
        bucket.environ |= dict.fromkeys(("GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"), host)
        bucket.environ |= dict.fromkeys(("CLOUDSDK_CONFIG", "HOME"), str(empty_folder))
        bucket.environ |= {"NO_GCE_CHECK": "true", "GOOGLE_APPLICATION_CREDENTIALS": "", "no_proxy": "127.0.0.1"}
        bucket.environ |= {"FSSPEC_GCS_TOKEN": "anon", "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield bucket
        server.shutdown()
