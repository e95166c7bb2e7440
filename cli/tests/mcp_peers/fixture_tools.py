"""The tools, prompts and resources of fixture.py."""

import time

BYTES = "AAAA"
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}


class Failure(Exception):
    def __init__(self, code, data=None):
        self.error = {"code": code, "message": "no", **({"data": data} if data else {})}


class NeedsInput(Exception):
    def __init__(self, questions, state):
        self.result = {"resultType": "input_required", "inputRequests": questions}
        self.result |= {"requestState": state} if state else {}


def text(words):
    return {"type": "text", "text": str(words)}


def content(*blocks):
    return {"content": list(blocks)}


def embedded(uri):
    return {
        "type": "resource",
        "resource": {"uri": uri, "mimeType": "text/plain", "text": "inside"},
    }


def form(**properties):
    schema = {"type": "object", "properties": properties or {"name": {"type": "string"}}}
    return {"method": "elicitation/create", "params": {"message": "Say", "requestedSchema": schema}}


SAMPLING = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": text("Go on")}], "maxTokens": 9},
}
ROOTS = {"method": "roots/list", "params": {}}
CHOICES = [{"const": "a", "title": "A"}, {"const": "b", "title": "B"}]
ENUM = {"type": "string", "enum": ["a", "b"]}
DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle=ENUM,
    titledSingle={"type": "string", "oneOf": CHOICES},
    legacyEnum=ENUM | {"enumNames": ["A", "B"]},
    untitledMulti={"type": "array", "items": ENUM},
    titledMulti={"type": "array", "items": {"anyOf": CHOICES}},
)


def asking(state=None, **questions):
    def tool(request):
        if request.params.get("requestState", state) != state:
            raise Failure(-32602)
        return content(text(f"state-ok {request.ask(questions, state)}"))

    return tool


def two_rounds(request):
    if request.params.get("requestState") != "second":
        request.ask({"step1": form()}, "first")
    return content(text(request.ask({"step2": form()}, "second")))


def logging(request):
    for step in range(3):
        request.log(f"step {step}")
        time.sleep(0.02)
    return content(text("logged"))


def progress(request):
    for done in (0, 50, 100):
        if "progressToken" in request.meta:
            request.notify(
                "progress", progressToken=request.meta["progressToken"], progress=done, total=100
            )
        time.sleep(0.02)
    return content(text("done"))


def needs_sampling(request):
    if "sampling" not in request.capabilities:
        raise Failure(-32021, {"requiredCapabilities": {"sampling": {}}})
    return content(text("it has that"))


def read(request):
    uri = request.params["uri"]
    if "nonexistent" in uri:
        raise Failure(-32602 if request.is_modern else -32002, {"uri": uri})
    body = {"blob": BYTES} if "binary" in uri else {"text": f"the text of {uri}"}
    return {"contents": [{"uri": uri, "mimeType": "text/plain", **body}]}


CALLS = {
    "test_simple_text": lambda _: content(text("simple")),
    "test_image_content": lambda _: content(IMAGE),
    "test_audio_content": lambda _: content(
        {"type": "audio", "data": BYTES, "mimeType": "audio/wav"}
    ),
    "test_embedded_resource": lambda _: content(embedded("test://embedded")),
    "test_multiple_content_types": lambda _: content(text("all"), IMAGE, embedded("test://mixed")),
    "test_error_handling": lambda _: content(text("it failed")) | {"isError": True},
    "test_tool_with_logging": logging,
    "test_logging_tool": logging,
    "test_tool_with_progress": progress,
    "test_sampling": asking(reply=SAMPLING),
    "test_elicitation": asking(reply=form()),
    "test_streaming_elicitation": asking(reply=form()),
    "test_elicitation_sep1034_defaults": asking(reply=DEFAULTS),
    "test_elicitation_sep1330_enums": asking(reply=ENUMS),
    "test_missing_capability": needs_sampling,
    "test_trigger_tool_change": lambda request: content(text(request.announce("tools"))),
    "test_trigger_prompt_change": lambda request: content(text(request.announce("prompts"))),
    "test_headers": lambda request: content(text(request.args)),
    "test_input_required_result_elicitation": asking(user_name=form()),
    "test_input_required_result_sampling": asking(capital_question=SAMPLING),
    "test_input_required_result_capabilities": asking(reply=SAMPLING),
    "test_input_required_result_list_roots": asking(client_roots=ROOTS),
    "test_input_required_result_request_state": asking("kept", confirm=form()),
    "test_input_required_result_tampered_state": asking("signed", confirm=form()),
    "test_input_required_result_multi_round": two_rounds,
    "test_input_required_result_multiple_inputs": asking(
        "kept", user_name=form(), greeting=SAMPLING, client_roots=ROOTS
    ),
}
SCHEMAS = {"test_headers": {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}}
PROMPTS = {
    "test_simple_prompt": lambda _: [text("simple")],
    "test_prompt_with_arguments": lambda request: [text(request.args)],
    "test_prompt_with_embedded_resource": lambda request: [embedded(request.args["resourceUri"])],
    "test_prompt_with_image": lambda _: [IMAGE],
    "test_input_required_result_prompt": lambda request: [
        text(request.ask({"user_context": form()}))
    ],
}


def described(name, **more):
    return {"name": name, "description": f"About {name}", **more}


RESULTS = {
    "tools/list": lambda _: {
        "tools": [
            described(it, inputSchema={"type": "object"} | SCHEMAS.get(it, {})) for it in CALLS
        ]
    },
    "prompts/list": lambda _: {"prompts": [described(name) for name in PROMPTS]},
    "resources/list": lambda _: {"resources": [described("text", uri="test://static-text")]},
    "resources/templates/list": lambda _: {
        "resourceTemplates": [described("data", uriTemplate="test://template/{id}/data")]
    },
    "resources/read": read,
    "completion/complete": lambda _: {"completion": {"values": []}},
}
