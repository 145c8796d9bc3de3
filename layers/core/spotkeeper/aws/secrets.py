"""Secrets Manager."""

from functools import cache

from aws_lambda_powertools.utilities.parameters import GetParameterError, SecretsProvider

from spotkeeper.aws.session import Aws, translated


def read_secret(aws: Aws, secret_id: str, max_age: int = 0) -> str:
    """A value that was read no more than `max_age` seconds ago is not read again."""
    with translated("secretsmanager", "get_secret_value"):
        try:
            value = _provider(aws).get(secret_id, max_age, force_fetch=not max_age)
        except GetParameterError as error:
            raise error.__context__ or error from None  # botocore's own, which has the code
    return value.decode("utf-8-sig") if isinstance(value, bytes) else str(value)


@cache
def _provider(aws: Aws) -> SecretsProvider:
    return SecretsProvider(boto3_client=aws.client("secretsmanager"))
