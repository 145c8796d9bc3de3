"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import typer

STACK = "spotkeeper"

StackName = Annotated[str, typer.Option("--stack", help="The CloudFormation stack's name.")]
Region = Annotated[str | None, typer.Option(help="By default the configured region.")]
Profile = Annotated[str | None, typer.Option(help="The AWS profile to use.")]
Kubeconfig = Annotated[
    Path | None, typer.Option(help="By default your own EKS token is used, and then $KUBECONFIG.")
]
KubeContext = Annotated[str | None, typer.Option("--context", help="The kubeconfig's context to use.")]
OUTPUT = typer.Option("--output", "-o", case_sensitive=False)
Output = Annotated[Literal["text", "json"], OUTPUT]


def named(value: str) -> str:
    if not value.strip():
        raise typer.BadParameter("expected a name")
    return value.strip()
