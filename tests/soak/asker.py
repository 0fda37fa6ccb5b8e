"""A tenant who keeps asking until when each server is safe, and remembers every answer."""

import contextlib
from collections import defaultdict
from typing import NamedTuple

from tests.soak.checker import seconds
from tests.soak.tenants import REFUSALS

_PAUSE_SECONDS = 3


class Promise(NamedTuple):
    as_of: float
    safe_until: float


class Asker:
    def __init__(self, api):
        self._api = api
        self.promises = defaultdict(set)

    def run(self, stop):
        while not stop.wait(_PAUSE_SECONDS):
            with contextlib.suppress(*REFUSALS):
                answer = self._api.get("/servers")
                for server in answer["servers"]:
                    if server["safe_until"]:
                        promise = Promise(seconds(answer["as_of"]), seconds(server["safe_until"]))
                        self.promises[server["id"]] |= {promise}
