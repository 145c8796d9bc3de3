"""What AWS's replies mean, against a server on loopback that gives them."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from spotkeeper.aws import balancers, messages, session
from spotkeeper.aws.session import Aws, AwsError


class Replying(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.callers.append(self.client_address)
        status, headers, body = self.server.reply
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Replying) as server:
        server.callers, server.reply = [], (200, {}, "{}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "dummy")
        yield server
        server.shutdown()


def test_lambdas_throttling_is_worth_another_try(server):
    server.reply = (429, {"x-amzn-ErrorType": "TooManyRequestsException"}, "{}")
    with pytest.raises(AwsError) as raised:
        messages.start_function(Aws(tries=1), "reconcile", {})
    assert raised.value.busy and raised.value.transient


def test_a_request_that_botocore_will_not_send_is_refused_and_not_in_doubt(server):
    with pytest.raises(AwsError) as raised:
        Aws().call("lambda", "invoke", Unknown=1)
    assert raised.value.refused and not raised.value.transient


def test_a_connection_is_used_again_unless_it_has_long_been_idle(server, monkeypatch):
    aws, now = Aws(), time.time()
    for idle in (0, 1, session.IDLE_SECONDS + 1):
        now += idle
        monkeypatch.setattr(session.time, "time", lambda at=now: at)
        aws.call("dynamodb", "list_tables")
    first, second, third = server.callers
    assert first == second != third


@pytest.mark.parametrize("states", [("healthy", "unused"), ("draining", "unused"), ("healthy", "draining")])
@pytest.mark.parametrize("order", [1, -1])
def test_a_target_on_two_ports_counts_as_the_one_most_in_use(server, states, order):
    members = "".join(
        f"<member><Target><Id>i-1</Id></Target><TargetHealth><State>{state}</State></TargetHealth></member>"
        for state in states[::order]
    )
    listed = f"<TargetHealthDescriptions>{members}</TargetHealthDescriptions>"
    server.reply = (200, {}, f"<R><DescribeTargetHealthResult>{listed}</DescribeTargetHealthResult></R>")
    assert balancers.read_targets(Aws(), "arn:group") == {"i-1": states[0]}
