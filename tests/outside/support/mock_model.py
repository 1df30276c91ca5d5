"""A model on loopback that makes scripted tool calls, in the APIs of four coding agents."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LAST_WORDS = "Done."


def text_of(content):
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return content


class Messages:
    """Anthropic's API."""

    def results(self, request):
        return {
            part["tool_use_id"]: text_of(part.get("content", ""))
            for message in request["messages"]
            if isinstance(message["content"], list)
            for part in message["content"]
            if part["type"] == "tool_result"
        }

    def events(self, call_id, name, arguments):
        if name:
            block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{call_id}", "role": "assistant", "model": "mock", "content": []}
        stop = {"stop_reason": "tool_use" if name else "end_turn"}
        return [
            {"type": "message_start", "message": {"type": "message", "usage": usage, **message}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]


class Responses:
    """OpenAI's newer API, where a tool takes either JSON or free text."""

    def results(self, request):
        return {
            item["call_id"]: text_of(item["output"])
            for item in request["input"]
            if item.get("type", "").endswith("_call_output")
        }

    def events(self, call_id, name, arguments):
        call = {"call_id": call_id, "name": name}
        if name and "." in name:
            call["namespace"], call["name"] = name.split(".")
        if not name:
            content = [{"type": "output_text", "text": LAST_WORDS}]
            item = {"type": "message", "role": "assistant", "content": content}
        elif isinstance(arguments, str):
            item = {"type": "custom_tool_call", "input": arguments, **call}
        else:
            item = {"type": "function_call", "arguments": json.dumps(arguments), **call}
        return [
            {"type": "response.created", "response": {"id": call_id}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": call_id}},
        ]


class Chat:
    """OpenAI's older API."""

    def results(self, request):
        return {
            message["tool_call_id"]: text_of(message["content"])
            for message in request["messages"]
            if message["role"] == "tool"
        }

    def events(self, call_id, name, arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": call_id, "type": "function", "function": function}
        delta = {"tool_calls": [call]} if name else {"content": LAST_WORDS}
        choice = {
            "index": 0,
            "delta": {"role": "assistant", **delta},
            "finish_reason": "tool_calls" if name else "stop",
        }
        chunk = {"id": call_id, "object": "chat.completion.chunk", "created": 0, "model": "mock"}
        return [{**chunk, "choices": [choice]}]


class Gemini:
    def results(self, request):
        parts = [part for content in request["contents"] for part in content["parts"]]
        answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
        return {
            answer["id"]: "\n".join(map(str, answer["response"].values())) for answer in answers
        }

    def events(self, call_id, name, arguments):
        call = {"functionCall": {"id": call_id, "name": name, "args": arguments}}
        content = {"role": "model", "parts": [call if name else {"text": LAST_WORDS}]}
        return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


APIS = {
    "/messages": Messages(),
    "/responses": Responses(),
    "/chat/completions": Chat(),
    ":streamGenerateContent": Gemini(),
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        api = next((api for end, api in APIS.items() if path.endswith(end)), None)
        if api is None:
            return self.send_error(404)
        events = self.server.answer(api, json.loads(body))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


class MockModel(ThreadingHTTPServer):
    """Makes one of the calls, each a tool's name and its arguments, per turn of one `with`."""

    def __init__(self, calls):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.results, self.requests = list(calls), [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, api, request):
        self.requests.append(request)
        # A client may put its own prefix on a call's id.
        for call_id, text in api.results(request).items():
            if call_id.endswith(f"call_{len(self.results)}"):
                self.results.append(text)
        turn = len(self.results)
        # A request without tools is a side question, such as for a title.
        if turn < len(self.calls) and request.get("tools"):
            return api.events(f"call_{turn}", *self.calls[turn])
        return api.events("end", None, None)
