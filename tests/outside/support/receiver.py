"""A local HTTP server that plays a webhook receiver, an identity provider or a gateway."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    def __init__(self):
        self.posts, self.status, self.answer, self.document = [], 204, b"", {}
        self.answer_json, self.answering = None, threading.Event()
        self.answering.set()
        self.headers = {}
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                body = body.decode(errors="surrogateescape")
                status, answer = receiver.status, receiver.answer
                if receiver.answer_json:
                    status, document = receiver.answer_json(json.loads(body))
                    answer = json.dumps(document).encode()
                receiver.posts.append((status, dict(self.headers), body))
                receiver.answering.wait()
                self.send_response(status)
                for name, value in {"content-type": "application/json", **receiver.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer)

            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(receiver.document).encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/"
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def delivered(self, kind):
        messages = [json.loads(body) for status, _, body in self.posts if status == 204]
        return [message["data"] for message in messages if message["type"] == kind]

    def close(self):
        self.answering.set()
        self.server.shutdown()
        self.server.server_close()


WEBHOOK_SECRET = "whsec_" + "dGVzdCBzZWNyZXQg" * 2


def webhook(receiver, *events):
    return (
        f'[webhooks.chat]\nurl = "{receiver.url}"\nsecret = "{WEBHOOK_SECRET}"\n'
        f"events = {json.dumps(events)}\n"
    )
