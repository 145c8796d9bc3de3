"""What `connect` shows."""

from spotkeeper.checks.findings import Check, Finding
from spotkeeper.cli.tables import Columns, text
from spotkeeper.cli.views.findings import listed
from spotkeeper.cli.views.screen import View
from spotkeeper.operate.enrolment import Edit

_EDITS = {"unchanged": "dim", "skipped": "yellow", "kept": "yellow"}


def edit(each: Edit) -> Columns:
    return Columns([(text(f"{each.did:9}", _EDITS.get(each.did, "green")), each.what)], indent=0)


def connection(
    cluster: str, groups: list[str], undo: bool, edited: bool, failed: list[Finding], covers: bool
) -> View:
    if edited or failed:
        yield ""
    if failed:
        is_guard = all(each.function == "guard" or each.check == Check.GUARD for each in failed)
        what = (
            f"{cluster} is connected without the guard" if is_guard else f"The stack cannot use {cluster} yet"
        )
        yield text(f"{what}:", "bold red")
        yield listed(failed)
    elif undo:
        yield text(f"spotkeeper no longer manages {', '.join(groups) or cluster}.", "bold")
    else:
        first = "" if covers else "opt nodes in with --group or --all-nodes, and "
        yield text(f"The drain function can use {cluster}. Next, {first}run `spotkeeper doctor`.", "bold")
