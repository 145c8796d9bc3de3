"""`spotkeeper doctor`."""

import json
from itertools import groupby
from typing import Annotated

import typer

from spotkeeper.cli._options import STACK, Format, Output, Profile, Region, StackName


def doctor(
    cluster: Annotated[str, typer.Argument(help="By default, every cluster that has a managed group.")] = "",
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a warning too.")] = False,
    stack: StackName = STACK,
    region: Region = None,
    profile: Profile = None,
    output: Format = Output.TEXT,
) -> None:
    """Check that an interruption would be handled, and name each fix. Exits 1 if anything fails."""
    from spotkeeper.checks.findings import Level
    from spotkeeper.operate.diagnosis import diagnose
    from spotkeeper.operate.stack import find_stack
    from spotkeeper.operate.terminal import Screen, count, finding_lines, text

    deployed = find_stack(stack, region, profile)
    findings = diagnose(deployed, cluster.strip())
    failures, warnings = (sum(f.level is level for f in findings) for level in (Level.FAILURE, Level.WARNING))
    healthy = not failures and not (strict and warnings)
    if output is Output.JSON:
        listed = [finding.dump() for finding in findings]
        typer.echo(json.dumps({"healthy": healthy, "findings": listed}, indent=2))
    else:
        screen = Screen()
        for (name, pool), own in groupby(findings, lambda finding: (finding.cluster, finding.pool)):
            whole = f"Stack {deployed.name} in {deployed.region}"
            title = f"Pool {pool}" if pool else f"Cluster {name}" if name else whole
            screen.show(text(title, "bold"), finding_lines(own), "")
        verdict = "Not ready for an interruption" if failures else "Ready for an interruption"
        counts = f"{count(failures, 'failure')}, {count(warnings, 'warning')}"
        screen.show(text(f"{verdict}: {counts}.", "bold red" if failures else "bold green"))
    raise typer.Exit(0 if healthy else 1)
