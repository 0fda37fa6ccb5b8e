"""Why a request gets no room. Its owner reads these, so they never name another server."""

from watcher_preemptible.common.errors import PreemptibleError


class NoRoom(PreemptibleError):
    """The request is not going to get room."""


class Unanswered(NoRoom):
    """Nobody could say whether there is room for it."""
