"""An MCP server on loopback that wants a bearer token, and the authorisation server for it.

It runs in a thread of the test, which may read and change its attributes. Its user agrees to
every request at once, unless `declines` is set.
"""

import base64
import hashlib
import json
import queue
import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support import reading, text_reply


class ProtectedServer(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.metadata_path = "/.well-known/oauth-protected-resource/mcp"
        self.clients, self.codes = {}, {}
        self.access_tokens, self.refresh_tokens = set(), set()
        self.registers, self.declines, self.lists_for_anyone = True, False, False
        self.missing_scope = None
        self.on_refresh = lambda: None
        self.authorizations, self.grants, self.calls = [], [], []
        self.credentials = []
        """The `Authorization` headers of each call."""
        self.streams = []
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        self._thread.start()

    def stop(self):
        for stream in self.streams:
            stream.put(None)
        self.shutdown()
        self._thread.join()
        self.server_close()

    def handle_error(self, request, client_address):
        with suppress(OSError):  # A client that hangs up, or fails the TLS handshake.
            raise


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, headers=()):
        content = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        fixed = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (fixed | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        if url.path == server.metadata_path:
            self.reply(200, {"resource": server.url, "authorization_servers": [server.origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            metadata = {
                "issuer": server.origin,
                "authorization_endpoint": f"{server.origin}/authorize",
                "token_endpoint": f"{server.origin}/token",
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code", "refresh_token"],
                "code_challenge_methods_supported": ["S256"],
            }
            if server.registers:
                metadata["registration_endpoint"] = f"{server.origin}/register"
            self.reply(200, metadata)
        elif url.path == "/authorize":
            self.authorize(dict(parse_qsl(url.query)))
        elif url.path == "/sse":
            self.events()
        else:
            self.reply(405 if url.path == "/mcp" else 404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/register":
            self.server.clients[client := secrets.token_hex(8)] = None
            self.reply(201, json.loads(body) | {"client_id": client})
        elif self.path == "/token":
            self.token(dict(parse_qsl(body)))
        else:
            self.mcp(json.loads(body))

    def authorize(self, query):
        self.server.authorizations.append(query)
        self.server.codes[code := secrets.token_hex(8)] = query
        answer = {"error": "access_denied"} if self.server.declines else {"code": code}
        location = f"{query['redirect_uri']}?{urlencode(answer | {'state': query['state']})}"
        self.reply(302, headers={"Location": location})

    def token(self, form):
        server = self.server
        if server.clients.get(form.get("client_id"), "unknown") != form.get("client_secret"):
            return self.reply(401, {"error": "invalid_client"})
        if form["grant_type"] == "refresh_token":
            server.on_refresh()
            valid = form["refresh_token"] in server.refresh_tokens
            server.refresh_tokens.discard(form["refresh_token"])
        else:
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            valid = server.codes.pop(form["code"])["code_challenge"] == challenge
        if not valid:
            return self.reply(400, {"error": "invalid_grant"})
        server.grants.append(form["grant_type"])
        server.access_tokens.add(access := secrets.token_hex(16))
        server.refresh_tokens.add(refresh := secrets.token_hex(16))
        tokens = {"access_token": access, "refresh_token": refresh}
        return self.reply(200, tokens | {"token_type": "Bearer", "expires_in": 3600})

    def is_refused(self, method):
        server = self.server
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        is_open = server.lists_for_anyone and method != "tools/call"
        if token not in server.access_tokens and not is_open:
            challenge = f'Bearer resource_metadata="{server.origin}{server.metadata_path}"'
            self.reply(401, headers={"WWW-Authenticate": challenge})
            return True
        return False

    def events(self):
        if self.is_refused(None):
            return
        self.server.streams.append(stream := queue.Queue())
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        while message := stream.get():
            self.wfile.write(f"event: message\ndata: {json.dumps(message)}\n\n".encode())

    def mcp(self, message):
        server, method = self.server, message.get("method")
        if self.is_refused(method):
            return None
        if method == "tools/call" and server.missing_scope:
            challenge = f'Bearer error="insufficient_scope", scope="{server.missing_scope}"'
            return self.reply(403, headers={"WWW-Authenticate": challenge})
        if "id" not in message:
            return self.reply(202)
        if method == "tools/call":
            server.calls.append(message["params"]["name"])
            server.credentials.append(self.headers.get_all("Authorization"))
        results = {
            "initialize": {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "protected", "version": "1"},
            },
            "tools/list": {"tools": [reading("f")]},
            "tools/call": text_reply("done"),
        }
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        answer = {"result": results[method]} if method in results else unknown
        answer |= {"jsonrpc": "2.0", "id": message["id"]}
        if self.path != "/messages":
            return self.reply(200, answer)
        server.streams[-1].put(answer)
        return self.reply(202)
