"""Secrets Manager."""

from spotkeeper.aws.session import call


def read_secret(secret_id: str) -> str:
    reply = call("secretsmanager", "get_secret_value", SecretId=secret_id)
    return str(reply.get("SecretString") or reply["SecretBinary"].decode("utf-8-sig"))
