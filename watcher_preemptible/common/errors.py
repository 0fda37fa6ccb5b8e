"""Errors that are meant for a person. Each message is one line."""


class PreemptibleError(Exception):
    """The base of every error that this package raises on purpose."""


class InvalidParameters(PreemptibleError):
    """A parameter is unknown, out of range, or names something that does not exist."""


class InvalidFile(PreemptibleError):
    """A file cannot be read as what it should be."""


class CloudUnreadable(PreemptibleError):
    """The cloud cannot be read whole, so nothing may be decided."""
