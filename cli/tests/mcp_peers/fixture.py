"""The MCP server that the conformance suite expects, with the tools that its scenarios name.

    fixture.py both|legacy|modern http|stdio

Over HTTP it prints its URL. The suite also runs against it directly, which shows that it is right.
"""

import base64
import itertools
import json
import queue
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fixture_tools import CALLS, PROMPTS, RESULTS, SCHEMAS, Failure, NeedsInput

ERA, TRANSPORT = sys.argv[1:]
MODERN, LEGACY, META = "2026-07-28", "2025-11-25", "io.modelcontextprotocol/"
LEGACY_ONLY = ["ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"]
NAME = {"name": "fixture", "version": "1"}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
    "logging": {},
    "completions": {},
}
sessions, answers, listeners, ids = set(), {}, [], itertools.count()


class Request:
    """What a tool can do while it runs."""

    def __init__(self, message, send):
        self.id, self.method, self.send = message["id"], message["method"], send
        self.params = message.get("params") or {}
        self.meta = self.params.get("_meta") or {}
        self.args = self.params.get("arguments") or {}
        self.is_modern = META + "protocolVersion" in self.meta
        self.capabilities = self.meta.get(META + "clientCapabilities", {})

    def notify(self, method, **params):
        self.send({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params})

    def log(self, text):
        if not self.is_modern or META + "logLevel" in self.meta:
            self.notify("message", level="info", data=text)

    def ask(self, questions, state=None):
        """The client's answer to each question, in the way of its era."""
        if self.is_modern:
            given = self.params.get("inputResponses")
            if isinstance(given, dict) and all(isinstance(given.get(it), dict) for it in questions):
                return given
            raise NeedsInput(questions, state)
        return {name: self.ask_legacy(question) for name, question in questions.items()}

    def ask_legacy(self, question):
        id = f"question-{next(ids)}"
        answers[id] = queue.Queue()
        self.send({"jsonrpc": "2.0", "id": id, **question})
        return answers[id].get(timeout=20)

    def announce(self, kind):
        for listener in listeners:
            if listener.params["notifications"].get(f"{kind}ListChanged"):
                listener.notify(
                    f"{kind}/list_changed", _meta={META + "subscriptionId": listener.id}
                )


def result_of(request):
    method, params = request.method, request.params
    if request.is_modern and ERA != "legacy":
        version = request.meta[META + "protocolVersion"]
        if version != MODERN:
            raise Failure(-32022, {"supported": [MODERN], "requested": version})
        if method == "server/discover":
            greeting = {"supportedVersions": [MODERN], "capabilities": CAPABILITIES}
            return {**greeting, "_meta": {META + "serverInfo": NAME}}
        if method == "subscriptions/listen":
            listeners.append(request)
            mark = {META + "subscriptionId": request.id}
            request.notify(
                "subscriptions/acknowledged", notifications=params["notifications"], _meta=mark
            )
            threading.Event().wait()
    elif ERA == "modern":
        raise Failure(-32022, {"supported": [MODERN], "requested": LEGACY})
    elif method == "initialize":
        return {"protocolVersion": LEGACY, "capabilities": CAPABILITIES, "serverInfo": NAME}
    elif method in LEGACY_ONLY:
        return {}
    if method == "tools/call" and params["name"] in CALLS:
        return CALLS[params["name"]](request)
    if method == "prompts/get" and params["name"] in PROMPTS:
        return {
            "messages": [{"role": "user", "content": it} for it in PROMPTS[params["name"]](request)]
        }
    if method in RESULTS:
        return RESULTS[method](request)
    raise Failure(-32602 if method in ("tools/call", "prompts/get") else -32601)


def handle(message, send):
    if "method" not in message:
        return answers[message["id"]].put(message.get("result", {}))
    if "id" not in message:
        return None
    request = Request(message, send)
    try:
        reply = {"result": result_of(request)}
        if request.is_modern:
            reply["result"] |= {"resultType": "complete"}
            if request.method.endswith(("/list", "/read", "/discover")):
                reply["result"] |= {"ttlMs": 0, "cacheScope": "public"}
    except NeedsInput as needed:
        reply = {"result": needed.result}
    except Failure as failure:
        reply = {"error": failure.error}
    return send({"jsonrpc": "2.0", "id": request.id, **reply})


def decoded(header):
    if header is None or not (header.startswith("=?base64?") and header.endswith("?=")):
        return header and header.strip()
    try:
        return base64.b64decode(header[9:-2], validate=True).decode()
    except ValueError:
        return None


class Http(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def reply(self, status, body=None, headers=()):
        text = json.dumps(body).encode() if body else b""
        self.send_response(status)
        for header in [
            ("Content-Type", "application/json"),
            ("Content-Length", len(text)),
            *headers,
        ]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self):
        self.reply(405)

    def do_DELETE(self):
        sessions.discard(self.headers["Mcp-Session-Id"])
        self.reply(200)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if refusal := self.refusal(message):
            return self.reply(
                refusal[0],
                {"jsonrpc": "2.0", "id": message.get("id"), "error": Failure(refusal[1]).error},
            )
        self.message, self.is_streaming = message, False
        handle(message, self.send)
        if "id" not in message or "method" not in message:
            self.reply(202)

    def refusal(self, message):
        """The status and the error code, if the headers are wrong."""
        params, version = message.get("params") or {}, self.headers["MCP-Protocol-Version"]
        meta = params.get("_meta") or {}
        if "evil" in self.headers.get("Origin", "") or "Authorization" in self.headers:
            return 403, -32600
        if (
            ERA == "legacy"
            or (version or LEGACY) <= LEGACY
            and META + "protocolVersion" not in meta
        ):
            is_known = (
                message.get("method") == "initialize" or self.headers["Mcp-Session-Id"] in sessions
            )
            return None if is_known else (404 if self.headers["Mcp-Session-Id"] else 400, -32600)
        if not {META + "protocolVersion", META + "clientCapabilities"} <= meta.keys():
            return 400, -32602
        wanted = {
            "MCP-Protocol-Version": meta[META + "protocolVersion"],
            "Mcp-Method": message["method"],
        }
        if message["method"] in ("tools/call", "prompts/get", "resources/read"):
            wanted["Mcp-Name"] = params.get("name", params.get("uri"))
        for name, schema in SCHEMAS.get(params.get("name"), {}).get("properties", {}).items():
            if "x-mcp-header" in schema:
                wanted[f"Mcp-Param-{schema['x-mcp-header']}"] = params["arguments"].get(name)
        differs = any(decoded(self.headers[name]) != value for name, value in wanted.items())
        return (400, -32020) if differs else None

    def send(self, message):
        is_reply = "method" not in message
        if is_reply and not self.is_streaming:
            headers, status = [], 200
            if self.message["method"] == "initialize" and "result" in message:
                sessions.add(session := uuid.uuid4().hex)
                headers = [("Mcp-Session-Id", session)]
            elif "error" in message and not self.headers["Mcp-Session-Id"]:
                status = {-32601: 404, -32021: 400, -32022: 400}.get(message["error"]["code"], 200)
            return self.reply(status, message, headers)
        if not self.is_streaming:
            self.is_streaming = self.close_connection = True
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
            )
        try:
            return self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())
        except (OSError, ValueError):
            return None


if TRANSPORT == "http":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Http)
    print(f"http://127.0.0.1:{server.server_port}/mcp", flush=True)
    server.serve_forever()
for line in sys.stdin:
    arguments = json.loads(line), lambda message: sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.reconfigure(line_buffering=True)
    threading.Thread(target=handle, args=arguments, daemon=True).start()
