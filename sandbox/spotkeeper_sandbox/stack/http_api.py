"""API Gateway's HTTP API: the template's routes and throttle, in front of the functions."""

import json
import re
import threading
import time
import uuid
from base64 import b64encode
from dataclasses import dataclass
from urllib.parse import unquote

from spotkeeper.jobs.throttles import FULL, fitted
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import AwsError, Cloud
from spotkeeper_sandbox.cloud.calls import Call
from spotkeeper_sandbox.cloud.values import ACCOUNT
from spotkeeper_sandbox.stack.bootstrap import PAYLOAD_BYTES
from spotkeeper_sandbox.stack.lambdas import Lambdas
from spotkeeper_sandbox.stack.resources import API, NAME, Stack
from spotkeeper_sandbox.stack.turns import Turns
from spotkeeper_sandbox.web import Request

_FAILED = 500, '{"message":"Internal Server Error"}'
_TEXT = re.compile(r"text/|application/(json|xml|javascript)")


@dataclass(frozen=True)
class Route:
    target: str
    method: str
    path: str
    throttle: "Throttle"

    def match(self, path: str) -> re.Match[str] | None:
        expression = re.sub(r"\{(\w+)\+\}", r"(?P<\1>.+)", self.path)
        return re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", expression), path)


class Throttle:
    """API Gateway's token bucket. `rate` and `burst` may be changed at any time."""

    def __init__(self, settings: Json) -> None:
        self.rate = float(settings.get("ThrottlingRateLimit", 10_000))
        self.burst = float(settings.get("ThrottlingBurstLimit", 5_000))
        self.refused = 0
        self._spent, self._at = 0.0, time.monotonic()
        self._lock = threading.Lock()

    def admits(self) -> bool:
        with self._lock:
            now = time.monotonic()
            self._spent, self._at = max(0, self._spent - (now - self._at) * self.rate), now
            admitted = self._spent + 1 <= self.burst
            self._spent += admitted
            self.refused += not admitted
            return admitted


class HttpApi:
    def __init__(self, lambdas: Lambdas, cloud: Cloud) -> None:
        self.throttles: dict[str, Throttle] = {}  # by the API's id
        self._routes: dict[str, list[Route]] = {}  # by the stack, whose APIs share one address
        self._lambdas, self._turns = lambdas, Turns(2, 2)
        cloud.serve("apigatewayv2", "GetStage", self._serve_stage)
        cloud.serve("apigatewayv2", "UpdateStage", self._serve_stage)

    def add(self, stack: Stack) -> None:
        for name in stack.template.of_type(API):
            settings = stack.template.properties(name).get("DefaultRouteSettings", {})
            self.throttles[stack.attributes(name)["Ref"]] = Throttle(settings)
        self._routes[stack.name] = [
            Route(target, event.get("Method", "ANY").upper(), event["Path"], self.throttles[event["ApiId"]])
            for _, target, kind, event in stack.event_sources()
            if kind == "HttpApi"
        ]

    def fit_throttles(self, stack: str) -> None:
        """As reconcile does when the stack is created, without the time that its first run takes."""
        webhooks = {route.target.rpartition("-")[2]: route.throttle for route in self._routes[stack]}
        for name, wanted in fitted(webhooks.keys() & FULL.keys(), self._lambdas.concurrency).items():
            if wanted != FULL[name]:
                webhooks[name].burst, webhooks[name].rate = wanted

    def _serve_stage(self, call: Call) -> Json:
        throttle, stage = self.throttles.get(call.params["ApiId"]), unquote(call.params["StageName"])
        if throttle is None or stage != "$default":
            raise AwsError("NotFoundException", "Invalid stage identifier specified", 404)
        given = call.params.get("DefaultRouteSettings", {})
        throttle.burst = given.get("ThrottlingBurstLimit", throttle.burst)
        throttle.rate = given.get("ThrottlingRateLimit", throttle.rate)
        settings = {"ThrottlingBurstLimit": int(throttle.burst), "ThrottlingRateLimit": throttle.rate}
        return {"StageName": stage, "DefaultRouteSettings": settings}

    def throttle(self, function: str) -> Throttle:
        """In front of the function of that short name."""
        return next(route.throttle for route in self._routes[NAME] if route.target.endswith(f"-{function}"))

    def answer(self, stack: str, request: Request) -> tuple[int, str]:
        """Serve one POST as API Gateway does."""
        path = request.target.partition("?")[0]
        for route in self._routes[stack]:
            if route.method in ("POST", "ANY") and (found := route.match(path)):
                return self._proxy(route, _http_event(route, request, found.groupdict()))
        return 404, '{"message":"Not Found"}'

    def _proxy(self, route: Route, event: Json) -> tuple[int, str]:
        if not route.throttle.admits():
            return 429, '{"message":"Too Many Requests"}'
        if len(json.dumps(event)) > PAYLOAD_BYTES:
            return 413, '{"message":"Request Entity Too Large"}'
        try:
            done = self._lambdas.invoke(route.target, event, self._turns)
        except AwsError:
            return 503, '{"message":"Service Unavailable"}'
        if done.error:
            return _FAILED
        if isinstance(done.result, dict) and "statusCode" in done.result:
            status, body = done.result["statusCode"], done.result.get("body", "")
            return (status, body) if isinstance(body, str) else _FAILED
        return 200, json.dumps(done.result)


def _http_event(route: Route, request: Request, parameters: Json) -> Json:
    """In payload format 2.0."""
    path, _, query = request.target.partition("?")
    key = f"{route.method} {route.path}"
    http = {"method": "POST", "path": path, "protocol": "HTTP/1.1", "sourceIp": "127.0.0.1"}
    is_text = bool(_TEXT.match(request.headers.get("content-type", "")))
    body = request.body.decode(errors="replace") if is_text else b64encode(request.body).decode()
    return {
        "version": "2.0",
        "routeKey": key,
        "rawPath": path,
        "rawQueryString": query,
        "headers": request.headers,
        "pathParameters": {name: unquote(value) for name, value in parameters.items()},
        "requestContext": {
            "accountId": ACCOUNT,
            "http": http | {"userAgent": request.headers.get("user-agent", "")},
            "requestId": str(uuid.uuid4()),
            "routeKey": key,
            "stage": "$default",
            "timeEpoch": int(time.time() * 1000),
        },
        **({"body": body} if body else {}),
        "isBase64Encoded": bool(body) and not is_text,
    }
