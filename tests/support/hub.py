"""A stand-in for the Hugging Face Hub on loopback, for what the real one cannot be made to do."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" * 6 + "0123"


class Hub:
    def __init__(self):
        self.repos = {}
        """The folder of each repo."""
        self.tokens = {}
        """The token of each private repo."""
        self.down = False
        self.requests = []
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                hub.requests.append(self.path)
                status, headers, body = hub._answer(self.path.partition("?")[0], self.headers.get("Authorization"))
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            def do_HEAD(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, authorization):
        if self.down:
            return 503, {}, b""
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?", path)
        found = listing or re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        repo = found and found[1]
        if repo not in self.repos or (repo in self.tokens and authorization != f"Bearer {self.tokens[repo]}"):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if found[2] not in (None, "main", COMMIT):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if listing:
            siblings = [{"rfilename": file.name} for file in self.repos[repo].iterdir()]
            return 200, {}, json.dumps({"id": repo, "sha": COMMIT, "siblings": siblings}).encode()
        if not (file := self.repos[repo] / found[3]).exists():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        body = file.read_bytes()
        return 200, {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}, body
