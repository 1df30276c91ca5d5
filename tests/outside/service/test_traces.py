"""Decisions as OpenTelemetry spans."""

import os
import pty
import termios
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.gate import ALICE, ROOMY, eventually, free_port, refund
from support.programs import listening

TRACE, PARENT = "ab" * 16, "cd" * 8


def decide(gate, url):
    """Once in a trace that is not sampled, and once in one that is."""
    gate.init(ROOMY, f'[telemetry]\ntraces_url = "{url}"')
    app, server = gate.app_key(), gate.serve()
    for flags in ["00", "01"]:
        headers = {"traceparent": f"00-{TRACE}-{PARENT}-{flags}"}
        decision = server.post("/v1/authorize", app, refund(1, "secret", **ALICE), headers=headers)
    return decision


def test_a_span_is_under_its_callers_and_holds_no_argument(gate, receiver):
    decision = decide(gate, receiver.url)
    ((_, _, body),) = eventually(lambda: receiver.posts)
    export = ExportTraceServiceRequest.FromString(body.encode(errors="surrogateescape"))
    (span,) = export.resource_spans[0].scope_spans[0].spans
    attributes = {own.key: own.value.string_value for own in span.attributes}
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert attributes["oncegate.intent_id"] == decision["intent_id"]
    assert attributes["gen_ai.tool.name"] == "create_refund"
    assert "alice" not in body and "secret" not in body


@pytest.mark.parametrize("status", [429, 503])
def test_a_batch_that_meets_a_busy_collector_is_sent_again(gate, receiver, status):
    receiver.status = status
    decide(gate, receiver.url)
    eventually(lambda: receiver.posts)
    receiver.status = 200
    eventually(lambda: receiver.posts[-1][0] == 200)
    assert len({body for _, _, body in receiver.posts}) == 1


def test_a_batch_that_a_collector_calls_bad_is_dropped(gate, receiver):
    receiver.status = 400
    decide(gate, receiver.url)
    eventually(lambda: gate.servers[0].events("spans_dropped"))
    assert len(receiver.posts) == 1


def test_the_collectors_receiver_takes_it(gate):
    """otel-tui is the OpenTelemetry Collector with a terminal as its only output."""
    (port, grpc), (screen, terminal), shown = (free_port(), free_port()), pty.openpty(), []
    termios.tcsetwinsize(terminal, (50, 250))

    def watch():
        while True:
            shown.append(os.read(screen, 1 << 16))

    threading.Thread(target=watch, daemon=True).start()
    command = ["setsid", "--ctty", "otel-tui", "--host=127.0.0.1", f"--http={port}"]
    command += [f"--grpc={grpc}", "--disable-internal-metrics"]
    env = {"PATH": os.environ["PATH"], "TERM": "xterm", "HOME": str(gate.folder)}
    with listening(port, *command, stdin=terminal, stdout=terminal, stderr=terminal, env=env):
        decide(gate, f"http://127.0.0.1:{port}/v1/traces")
        eventually(lambda: b"authorize" in b"".join(shown) and TRACE.encode() in b"".join(shown))
