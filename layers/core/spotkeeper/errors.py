"""The base of every error whose message is written for the user."""


class SpotkeeperError(Exception):
    """A failure that names its cause. The CLI prints it without a traceback."""
