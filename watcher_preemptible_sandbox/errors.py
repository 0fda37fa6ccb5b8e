"""The errors that the sandbox shows to its user."""


class SandboxError(Exception):
    """A failure whose one-line message names the cause."""


class PortTaken(SandboxError):
    """A service could not start, since another process held its port."""
