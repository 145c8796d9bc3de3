"""Finding a cluster's API server, and proving to it who we are."""

from base64 import b64decode, urlsafe_b64encode

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest

from spotkeeper.aws.session import Aws, AwsError


def read_endpoint(aws: Aws, cluster: str) -> tuple[str, str] | None:
    """The URL and the certificate authority, or None where EKS has no such cluster."""
    try:
        found = aws.call("eks", "describe_cluster", name=cluster)["cluster"]
    except AwsError as error:
        # A name that EKS would not allow, such as a kOps cluster's, is no EKS cluster either.
        if error.code in ("ResourceNotFoundException", "InvalidParameterException"):
            return None
        raise
    if "endpoint" not in found:
        raise AwsError(f"the cluster {cluster} has no API server yet: it is {found.get('status')}")
    return found["endpoint"], b64decode(found["certificateAuthority"]["data"]).decode()


def mint_token(aws: Aws, cluster: str) -> str:
    """Signed locally, and good for 15 minutes whatever its `expires` says."""
    sts = aws.client("sts").meta
    url = f"{sts.endpoint_url}/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest("GET", url, headers={"x-k8s-aws-id": cluster})
    credentials = aws.session.get_credentials()
    if credentials is None:
        raise AwsError("no AWS credentials were found")
    SigV4QueryAuth(credentials.get_frozen_credentials(), "sts", sts.region_name, expires=60).add_auth(request)
    return "k8s-aws-v1." + urlsafe_b64encode(str(request.url).encode()).decode().rstrip("=")
