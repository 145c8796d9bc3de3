"""Where a command shows its result, as text or as JSON."""

from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.text import Text

from spotkeeper.cli.terminal import name_cluster, print_json
from spotkeeper.values import Json, Value

PIPE_WIDTH = 400  # so that a line in a file or a pipe can be searched for whole

View = Iterator[RenderableType]


class Screen(Console):
    """For JSON it shows nothing but the result."""

    def __init__(self, output: str) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, quiet=output == "json")
        if not self.is_terminal:
            self.width = PIPE_WIDTH
        self._target: dict[str, str] = {}

    def name_cluster(self, server: str, context: str, cluster: str) -> None:
        """Now, and again in the result."""
        self._target = name_cluster(server, context, cluster)

    def show(self, *parts: RenderableType) -> None:
        """Without the spaces that a table pads its lines with."""
        for part in parts:
            for segments in self.render_lines(part, pad=False) or [[]]:
                line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
                line.rstrip()
                self.print(line)

    def result(self, document: Json | Value, view: View) -> None:
        if self.quiet:
            print_json({**self._target, **(document.dump() if isinstance(document, Value) else document)})
        self.show(*view)
