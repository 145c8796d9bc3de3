"""What invokes the functions: the template's EventBridge rules, its schedule and its HTTP API."""

import json
import re
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from spotkeeper.model.base import Json
from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.cloud.values import ACCOUNT
from spotkeeper_sandbox.stack.lambdas import Lambdas
from spotkeeper_sandbox.stack.patterns import matches
from spotkeeper_sandbox.stack.resources import API, FUNCTION, Stack
from spotkeeper_sandbox.stack.template import TemplateError
from spotkeeper_sandbox.web import Request

_UNITS = {"minute": 60, "hour": 3600, "day": 86400}


@dataclass(frozen=True)
class Rule:
    target: str  # a function's ARN
    pattern: Json | None = None
    period: float | None = None
    constant: str | None = None  # JSON that is sent in place of the event

    def payload(self, event: Json) -> Any:
        return json.loads(self.constant) if self.constant else event


@dataclass(frozen=True)
class Route:
    target: str
    method: str
    path: str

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


class Triggers:
    def __init__(self, stack: Stack, lambdas: Lambdas, region: str) -> None:
        self.rules = list(_rules(stack))
        self.routes = [
            Route(target, event.get("Method", "ANY").upper(), event["Path"])
            for target, kind, event in _events(stack)
            if kind == "HttpApi"
        ]
        api = next(map(stack.template.properties, stack.template.of_type(API)), {})
        self.throttle = Throttle(api.get("DefaultRouteSettings", {}))
        self._lambdas = lambdas
        self._region = region
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()

    def deliver(self, event: Json) -> None:
        for rule in self.rules:
            if rule.pattern and matches(rule.pattern, event):
                self._lambdas.send(rule.target, rule.payload(event))

    def start_schedules(self, minute: float) -> None:
        """`minute` is how many seconds one minute of a schedule lasts."""

        def repeat(rule: Rule, seconds: float) -> None:
            while not self._closed.wait(seconds):
                self._lambdas.send(rule.target, rule.payload(self.scheduled_event()))

        for rule in self.rules:
            if rule.period:
                threading.Thread(target=repeat, args=(rule, rule.period / 60 * minute), daemon=True).start()

    def scheduled_event(self) -> Json:
        return {
            "version": "0",
            "id": str(uuid.uuid4()),
            "detail-type": "Scheduled Event",
            "source": "aws.events",
            "account": ACCOUNT,
            "time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "region": self._region,
            "resources": [],
            "detail": {},
        }

    def answer(self, request: Request) -> tuple[int, str]:
        """Serve one POST as API Gateway does."""
        path = request.target.partition("?")[0]
        for route in self.routes:
            if route.method in ("POST", "ANY") and (found := route.match(path)):
                return self._proxy(route, _http_event(route, request, found.groupdict()))
        return 404, '{"message":"Not Found"}'

    def _proxy(self, route: Route, event: Json) -> tuple[int, str]:
        if not self.throttle.admits():
            return 429, '{"message":"Too Many Requests"}'
        try:
            done = self._lambdas.invoke(route.target, event)
        except AwsError:
            return 503, '{"message":"Service Unavailable"}'
        if done.error:
            return 500, '{"message":"Internal Server Error"}'
        if isinstance(done.result, dict) and "statusCode" in done.result:
            return done.result["statusCode"], done.result.get("body", "")
        return 200, json.dumps(done.result)


def _events(stack: Stack) -> Iterator[tuple[str, str, Json]]:
    for name in stack.template.of_type(FUNCTION):
        for event in stack.template.properties(name, "Events").get("Events", {}).values():
            yield stack.attributes(name)["Arn"], event["Type"], event.get("Properties", {})


def _rules(stack: Stack) -> Iterator[Rule]:
    sources = [(target, event) for target, kind, event in _events(stack) if kind != "HttpApi"]
    for rule in map(stack.template.properties, stack.template.of_type("AWS::Events::Rule")):
        sources += [(target["Arn"], rule | target) for target in rule["Targets"]]
    for target, source in sources:
        if source.get("State") == "DISABLED" or source.get("Enabled") is False:
            continue
        if pattern := source.get("Pattern", source.get("EventPattern")):
            yield Rule(target, pattern=pattern, constant=source.get("Input"))
            continue
        expression = str(source.get("Schedule", source.get("ScheduleExpression")))
        if not (rate := re.fullmatch(r"rate\((\d+) (minute|hour|day)s?\)", expression)):
            raise TemplateError(f"the sandbox does not know the event source {source}")
        yield Rule(target, period=int(rate[1]) * _UNITS[rate[2]], constant=source.get("Input"))


def _http_event(route: Route, request: Request, parameters: Json) -> Json:
    """In payload format 2.0."""
    path, _, query = request.target.partition("?")
    key = f"{route.method} {route.path}"
    http = {"method": "POST", "path": path, "protocol": "HTTP/1.1", "sourceIp": "127.0.0.1"}
    return {
        "version": "2.0",
        "routeKey": key,
        "rawPath": path,
        "rawQueryString": query,
        "headers": request.headers,
        "pathParameters": parameters,
        "requestContext": {
            "accountId": ACCOUNT,
            "http": http | {"userAgent": request.headers.get("user-agent", "")},
            "requestId": str(uuid.uuid4()),
            "routeKey": key,
            "stage": "$default",
            "timeEpoch": int(time.time() * 1000),
        },
        "body": request.body.decode(errors="replace"),
        "isBase64Encoded": False,
    }
