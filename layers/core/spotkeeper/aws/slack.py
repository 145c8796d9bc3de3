"""Posting to a Slack-compatible webhook, whose URL is a secret.

Names and reasons come from users' tags and objects, so none may mention anyone or become a link. Slack shows
`blocks`, where plain text stays plain. Its notifications, and its look-alikes, show `text`.
"""

import html
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

import urllib3

from spotkeeper.aws.secrets import read_secret
from spotkeeper.aws.session import Aws
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json, printable

SECTION_CHARACTERS = 3000  # Slack refuses a longer one
MOST_PACKED, PACKED_CHARACTERS = 25, 10_000  # a post takes 50 blocks, and a message has one or two
BURST, GAP_SECONDS = 10, 1  # Slack takes a post a second, and short bursts
TRIES, LONGEST_WAIT = 3, 5
_LIVE = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=www)(?=\.)|(?<=\])(?=\()", re.IGNORECASE)


@dataclass(frozen=True)
class Message:
    text: str
    runbook: str = ""  # the stack's own, and the only thing that may be a link
    about: Json = field(default_factory=dict)  # for the log, should it not be delivered


def inert(text: str) -> str:
    """One line that fits a section. A zero-width space breaks whatever could be a mention or a link."""
    line = printable(text)
    escaped = html.escape(_LIVE.sub("\u200b", line), quote=False)
    if len(units := escaped.encode("utf-16-le")) <= 2 * SECTION_CHARACTERS:
        return escaped
    kept = units[: 2 * (SECTION_CHARACTERS - 1)].decode("utf-16-le", "ignore")
    return re.sub(r"&\w*$", "", kept) + "…"


def body_of(messages: Sequence[Message]) -> Json:
    lines, blocks = [], []
    for message in messages:
        is_link = message.runbook.startswith(("https://", "http://"))
        line = inert(message.text + f" Runbook: {message.runbook}" * bool(message.runbook and not is_link))
        blocks.append(_section(type="plain_text", text=line, emoji=False))
        if is_link:
            url = html.escape(quote(message.runbook, safe="%/:=&?#+,;~"), quote=False)
            blocks.append(_section(type="mrkdwn", text=f"<{url}|Runbook>", verbatim=True))
            line += f" Runbook: {url}"
        lines.append(line)
    return {"text": "\n".join(lines), "blocks": blocks, "mrkdwn": False, "unfurl_links": False}


def _section(**text: object) -> Json:
    return {"type": "section", "text": text}


class Webhook:
    """Each message is a post of its own, until there are too many for Slack's rate. Then they share posts."""

    def __init__(self, aws: Aws, secret_id: str, failed: Callable[[Message, str], None]) -> None:
        self._aws, self._secret_id, self._failed = aws, secret_id, failed
        self.waiting: deque[Message] = deque()
        self._posts = 0

    def post_next(self) -> None:
        """From one thread at a time."""
        if not self.waiting:
            return
        if self._posts >= BURST:
            time.sleep(GAP_SECONDS)
        batch = self._take(MOST_PACKED if self._posts + len(self.waiting) > BURST else 1)
        self._posts += 1
        try:
            self._post(body_of(batch))
        except SpotkeeperError as error:
            for message in batch:
                self._failed(message, str(error))

    def _take(self, most: int) -> list[Message]:
        batch = [self.waiting.popleft()]
        while self.waiting and len(batch) < most:
            if len(body_of([*batch, self.waiting[0]])["text"]) > PACKED_CHARACTERS:
                break
            batch.append(self.waiting.popleft())
        return batch

    def _post(self, body: Json) -> None:
        url = read_secret(self._aws, self._secret_id).strip()
        for tries_left in reversed(range(TRIES)):
            try:
                # With no retries, urllib3 logs no warning that quotes the URL.
                reply = urllib3.request("POST", url, json=body, timeout=3, retries=False)
            except (urllib3.exceptions.HTTPError, ValueError) as error:
                raise self._error(type(error).__name__) from None  # its message may hold the URL
            if reply.status in range(200, 300):
                return
            if reply.status != 429 or not tries_left:  # after any other answer it may have been shown
                raise self._error(reply.status)
            asked = reply.headers.get("Retry-After", "")
            time.sleep(min(int(asked) if asked.isdecimal() else GAP_SECONDS, LONGEST_WAIT))

    def _error(self, problem: object) -> SpotkeeperError:
        return SpotkeeperError(f"the webhook in the secret {self._secret_id} failed: {problem}")
