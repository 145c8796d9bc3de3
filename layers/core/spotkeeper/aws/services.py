"""The services that spotkeeper calls. The layer keeps the models of the functions' alone."""

from typing import Literal

FunctionService = Literal[
    "autoscaling",
    "dynamodb",
    "ec2",
    "eks",
    "elbv2",
    "events",
    "lambda",
    "pricing",
    "secretsmanager",
    "sns",
    "sts",
]
Service = FunctionService | Literal["cloudformation", "iam", "kms", "sqs"]
