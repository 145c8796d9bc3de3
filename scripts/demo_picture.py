"""Run the demo, and save what it printed as the README's picture."""

import io

from rich.console import Console

from spotkeeper.cli.sandbox import sandbox_process
from spotkeeper_sandbox.demo import view

console = Console(file=io.StringIO(), record=True, width=88, highlight=False, markup=False)
with sandbox_process():
    view.show(console)
console.save_svg("docs/demo.svg", title="make demo")
