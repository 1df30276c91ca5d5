"""The tools, prompts and resources that the MCP conformance suite asks of a server.

Run it with a port and the one bearer token that it takes, or an empty one for none.
"""

import json
import sys

import anyio
import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError

PORT, TOKEN = int(sys.argv[1]), sys.argv[2]
BYTES = "AAAA"
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Hi"}}


def strings(*names):
    properties = {name: {"type": "string"} for name in names}
    return {"type": "object", "properties": properties, "required": list(names)}


def form(field):
    params = {"message": f"Your {field}?", "requestedSchema": strings(field)}
    return {"method": "elicitation/create", "params": params}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


CONTENT = {
    "simple_text": [text("Hello")],
    "image_content": [IMAGE],
    "audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "embedded_resource": [embedded("test://embedded-resource")],
    "multiple_content_types": [text("Three"), IMAGE, embedded("test://mixed-content-resource")],
}
FORMS = {
    "elicitation": strings("username", "email")["properties"],
    "elicitation_sep1034_defaults": {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {
            "type": "string",
            "enum": ["active", "inactive", "pending"],
            "default": "active",
        },
        "verified": {"type": "boolean", "default": True},
    },
    "elicitation_sep1330_enums": {
        "untitledSingle": {"type": "string", "enum": ["option1", "option2"]},
        "titledSingle": {"type": "string", "oneOf": titled("value1", "value2")},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        "untitledMulti": {"type": "array", "items": {"type": "string", "enum": ["option1"]}},
        "titledMulti": {"type": "array", "items": {"anyOf": titled("value1", "value2")}},
    },
}
QUESTION = [{"role": "user", "content": text("What is the capital of France?")}]
SAMPLE = {"method": "sampling/createMessage", "params": {"messages": QUESTION, "maxTokens": 100}}
ROOTS = {"method": "roots/list", "params": {}}
# What each tool asks for, round by round.
ROUNDS = {
    "input_required_result_elicitation": [{"user_name": form("name")}],
    "input_required_result_sampling": [{"capital_question": SAMPLE}],
    "input_required_result_list_roots": [{"client_roots": ROOTS}],
    "input_required_result_request_state": [{"confirm": form("ok")}],
    "input_required_result_tampered_state": [{"confirm": form("ok")}],
    "input_required_result_capabilities": [{"greeting": SAMPLE}],
    "input_required_result_multi_round": [{"step1": form("name")}, {"step2": form("color")}],
    "input_required_result_multiple_inputs": [
        {"user_name": form("name"), "greeting": SAMPLE, "client_roots": ROOTS}
    ],
    "streaming_elicitation": [{"confirm": form("ok")}],
}
OTHERS = ["error_handling", "tool_with_logging", "logging_tool", "tool_with_progress", "sampling"]
ARGUMENTS = {"sampling": ["prompt"], "elicitation": ["message"]}
PROMPTS = {
    "simple_prompt": ([], lambda _: [text("Hello")]),
    "prompt_with_arguments": (["arg1", "arg2"], lambda given: [text(json.dumps(given))]),
    "prompt_with_embedded_resource": (["resourceUri"], lambda given: [embedded(*given.values())]),
    "prompt_with_image": ([], lambda _: [IMAGE, text("What is this?")]),
    "input_required_result_prompt": ([], lambda _: [text("Thanks")]),
}


def next_round(params, rounds):
    """What is still to be asked, if anything."""
    states = [f"round {number}" for number in range(len(rounds))]
    if params.request_state not in [None, *states]:
        raise MCPError(types.INVALID_PARAMS, "this is not a state of the server's")
    number = states.index(params.request_state or states[0])
    number += rounds[number].keys() <= (params.input_responses or {}).keys()
    if number < len(rounds):
        asked = {"inputRequests": rounds[number], "requestState": states[number]}
        return types.InputRequiredResult.model_validate(asked)


async def list_tools(context, params):
    names = [*CONTENT, *FORMS, *ROUNDS, *OTHERS, "missing_capability"]
    schemas = {f"test_{name}": strings(*ARGUMENTS.get(name, [])) for name in names}
    schemas["test_region"] = strings("region")
    schemas["test_region"]["properties"]["region"]["x-mcp-header"] = "Region"
    tools = [types.Tool(name=n, description=n, input_schema=s) for n, s in schemas.items()]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    name, session, request = params.name.removeprefix("test_"), context.session, context.request_id
    answer = "state-ok"
    if name in ROUNDS and (asked := next_round(params, ROUNDS[name])):
        return asked
    if name == "missing_capability":
        raise MCPError(-32021, "sampling is needed", {"requiredCapabilities": {"sampling": {}}})
    if name in FORMS:
        schema = {"type": "object", "properties": FORMS[name]}
        answer = await session.elicit_form("Please say", schema, request)
    if name == "sampling":
        messages = [types.SamplingMessage.model_validate(QUESTION[0])]
        answer = await session.create_message(messages, max_tokens=100, related_request_id=request)
    for step in [0, 50, 100] if name.startswith(("tool_with", "logging")) else []:
        await anyio.sleep(0.05)
        await session.report_progress(step, 100)
        await session.send_log_message("info", f"at {step}", related_request_id=request)
    result = {"content": CONTENT.get(name, [text(str(answer))]), "isError": "error" in name}
    return types.CallToolResult.model_validate(result)


async def list_prompts(context, params):
    prompts = [
        {"name": f"test_{name}", "description": name, "arguments": [{"name": n} for n in names]}
        for name, (names, _) in PROMPTS.items()
    ]
    return types.ListPromptsResult.model_validate({"prompts": prompts})


async def get_prompt(context, params):
    if "input" in params.name and (
        asked := next_round(params, [{"user_context": form("context")}])
    ):
        return asked
    contents = PROMPTS[params.name.removeprefix("test_")][1](params.arguments)
    messages = [{"role": "user", "content": content} for content in contents]
    return types.GetPromptResult.model_validate({"messages": messages})


async def read_resource(context, params):
    uri = str(params.uri)
    if "nonexistent" in uri:
        raise MCPError(types.INVALID_PARAMS, "there is no such resource", {"uri": uri})
    body = {"blob": BYTES, "mimeType": "image/png"} if "binary" in uri else {"text": uri}
    content = {"uri": uri, "mimeType": "text/plain"} | body
    return types.ReadResourceResult.model_validate({"contents": [content]})


def always(result):
    async def answer(context, params):
        return result

    return answer


RESOURCE = types.Resource(uri="test://static-text", name="text", description="Some text")
app = Server(
    "conformance",
    version="1",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_read_resource=read_resource,
    on_list_resources=always(types.ListResourcesResult(resources=[RESOURCE])),
    on_list_resource_templates=always(types.ListResourceTemplatesResult(resource_templates=[])),
    on_completion=always(types.CompleteResult(completion=types.Completion(values=[]))),
    on_subscribe_resource=always(types.EmptyResult()),
    on_unsubscribe_resource=always(types.EmptyResult()),
    on_set_logging_level=always(types.EmptyResult()),
    on_subscriptions_listen=ListenHandler(InMemorySubscriptionBus()),
).streamable_http_app()


async def guarded(scope, receive, send):
    if TOKEN and scope["type"] == "http":
        assert dict(scope["headers"])[b"authorization"] == f"Bearer {TOKEN}".encode()
    await app(scope, receive, send)


uvicorn.run(guarded, host="127.0.0.1", port=PORT, log_level="error", timeout_graceful_shutdown=1)
