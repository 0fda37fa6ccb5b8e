"""A tenant who keeps asking until when each server is safe, and remembers every answer."""

import contextlib
import time
from collections import defaultdict
from typing import NamedTuple

from tests.soak.checker import seconds
from tests.soak.tenants import REFUSALS

_PAUSE_SECONDS = 3


class Promise(NamedTuple):
    as_of: float
    """Of the API's oldest read. The answer can also tell of what happened later."""
    safe_until: float
    received_at: float
    shown: dict
    """The server, as the API showed it."""


class Asker:
    def __init__(self, api):
        self._api = api
        self.promises = defaultdict(list)

    def run(self, stop):
        while not stop.wait(_PAUSE_SECONDS):
            with contextlib.suppress(*REFUSALS):
                answer = self._api.get("/servers")
                as_of, received_at = seconds(answer["as_of"]), time.time()
                for server in answer["servers"]:
                    if server["safe_until"]:
                        promise = Promise(as_of, seconds(server["safe_until"]), received_at, server)
                        self.promises[server["id"]].append(promise)
