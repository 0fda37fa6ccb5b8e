"""The one error that the sandbox shows to its user."""


class SandboxError(Exception):
    """A failure whose one-line message names the cause."""
