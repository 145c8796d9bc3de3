"""Asking the API server what we may do."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from spotkeeper.checks.findings import Permission
from spotkeeper.kube.client import Api

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
ASKERS = 8


def lacking(api: Api, permissions: Sequence[Permission]) -> list[Permission]:
    """One review each: a list of our rules would leave out what EKS's own authorizer grants."""

    def allowed(permission: Permission) -> bool:
        review = {"spec": {"resourceAttributes": permission.dump()}}
        return bool(api.create(REVIEWS, review)["status"]["allowed"])

    api.get("/api")  # a silent server is waited for once, not for each review
    with ThreadPoolExecutor(ASKERS) as threads:
        return [
            each for each, may in zip(permissions, threads.map(allowed, permissions), strict=True) if not may
        ]
