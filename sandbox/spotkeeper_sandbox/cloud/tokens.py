"""EKS bearer tokens: a presigned call to STS, checked as the cluster's authenticator checks it."""

import re
import time
from base64 import urlsafe_b64decode
from datetime import UTC, datetime
from hmac import compare_digest
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.parse import quote as escape

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from spotkeeper_sandbox.cloud.iam import Principal, Principals
from spotkeeper_sandbox.cloud.values import ADMIN, Identity
from spotkeeper_sandbox.cloud.world import World

PREFIX, CLUSTER_HEADER = "k8s-aws-v1.", "x-k8s-aws-id"
LIFETIME, MAX_BYTES = 15 * 60, 4096
STS_HOST = re.compile(r"sts(\.[a-z0-9-]+)?\.amazonaws\.com|127\.0\.0\.1|localhost")


def _signer(principals: Principals, cluster: str, token: str) -> Principal | None:
    url = urlsplit(urlsafe_b64decode(token.removeprefix(PREFIX) + "==").decode())
    query = dict(parse_qsl(url.query))
    signature = query.pop("X-Amz-Signature")
    key, _, region, service, _ = query["X-Amz-Credential"].split("/")
    principal = principals.by_key[key]
    request = AWSRequest(
        "GET", url._replace(query=urlencode(query, quote_via=escape)).geturl(), {CLUSTER_HEADER: cluster}
    )
    request.context["timestamp"] = query["X-Amz-Date"]
    auth = SigV4QueryAuth(Credentials(principal.key, principal.secret), service, region)
    expected = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    # botocore signs by the wall clock, whichever clock the cloud runs on.
    age = (
        time.time() - datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC).timestamp()
    )
    genuine = (
        compare_digest(signature.encode(), expected.encode())
        and STS_HOST.fullmatch(url.hostname or "")
        and (service, query["Action"]) == ("sts", "GetCallerIdentity")
        and 0 <= int(query["X-Amz-Expires"]) <= LIFETIME
        and abs(age) < LIFETIME
    )
    return principal if genuine else None


def authenticate(world: World, principals: Principals, cluster: str, token: str) -> Identity | None:
    if (
        not token.startswith(PREFIX)
        or len(token) > MAX_BYTES
        or "=" in token
        or cluster not in world.clusters
    ):
        return None
    try:
        principal = _signer(principals, cluster, token)
    except (KeyError, ValueError):
        return None
    if principal and (entry := world.clusters[cluster].access.get(principal.arn)):
        return Identity(
            entry["username"].replace("{{SessionName}}", principal.name), tuple(entry["kubernetesGroups"])
        )
    return (
        Identity(principal.session_arn, ("system:masters",))
        if principal and principal.name == ADMIN
        else None
    )
