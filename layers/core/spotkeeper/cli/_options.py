"""Options of the commands that work with a deployed stack."""

from pathlib import Path
from typing import Annotated

import typer

from spotkeeper.cli.drain import Output

STACK = "spotkeeper"

StackName = Annotated[str, typer.Option("--stack", help="The CloudFormation stack's name.")]
Region = Annotated[str | None, typer.Option(help="By default the configured region.")]
Profile = Annotated[str | None, typer.Option(help="The AWS profile to use.")]
Kubeconfig = Annotated[
    Path | None, typer.Option(help="By default your own EKS token is used, and then $KUBECONFIG.")
]
KubeContext = Annotated[str | None, typer.Option("--context", help="The kubeconfig's context to use.")]
Format = Annotated[Output, typer.Option("--output", "-o")]


def named(value: str) -> str:
    if not value.strip():
        raise typer.BadParameter("expected a name")
    return value.strip()
