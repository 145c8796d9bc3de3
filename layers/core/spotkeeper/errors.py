"""The base of every error whose message is written for the user."""


class SpotkeeperError(Exception):
    """A failure that names its cause. The CLI prints it without a traceback."""

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed in a moment."""
        return False
