"""The mutating admission webhook, behind an HTTP API."""

import os

from spotkeeper.jobs.startup import cold_start

with cold_start():
    from spotkeeper.aws.session import Aws
    from spotkeeper.clock import Clock
    from spotkeeper.jobs.admit import Admit
    from spotkeeper.values import Json

    admit = Admit(Aws(), Clock(), os.environ["TABLE_NAME"], os.environ["WEBHOOK_SECRET_ARN"])


def handler(event: Json, context: object) -> Json:
    if event.get("action") == "check":  # no request through the API has this key
        return admit.check(event)
    return admit.answer(event)
