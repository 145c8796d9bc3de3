import pytest

from spotkeeper_sandbox.cloud import Cloud


@pytest.fixture(scope="module")
def table():
    """A DynamoDB client, and the state table behind it."""
    with Cloud() as cloud:
        cloud.reset()
        dynamodb = cloud.client("dynamodb")
        dynamodb.create_table(
            TableName="state",
            KeySchema=[
                {"AttributeName": "pk", "KeyType": "HASH"},
                {"AttributeName": "sk", "KeyType": "RANGE"},
            ],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk")],
            BillingMode="PAY_PER_REQUEST",
        )
        yield dynamodb
        cloud.reset()
