"""A fleet's events and back-offs, kept on this machine. Losing them loses no server."""

import contextlib
import fcntl
import json
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import quote

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import reading
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.tenants.fleet.backoff import Backoff, ReturnBackoff
from watcher_preemptible.tenants.fleet.stored_names import as_number, stored_as_number

LOG = logging.getLogger(__name__)

_MAX_LOG_BYTES = 2**20


@dataclass(frozen=True)
class Event:
    kind: str
    provider: str | None = None
    server: str | None = None
    detail: str = ""
    time: float = field(default_factory=time.time)


@dataclass
class Sighting:
    """What was last seen of a server, to tell what has happened to it since."""

    name: str
    provider: str
    created: float
    building: bool = False
    written_off: str | None = None
    """The kind of the event that ended it."""
    by_return: bool = False


@dataclass
class Memory:
    servers: dict[str, Sighting] = field(default_factory=dict)
    backoffs: dict[str, Backoff] = field(default_factory=lambda: defaultdict(Backoff))
    returns: ReturnBackoff = field(default_factory=ReturnBackoff)


class Journal:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._log = directory / "events.jsonl"
        self._older_log = directory / "events.1.jsonl"
        self._memory = directory / "memory.json"
        self._saved = ""

    @classmethod
    def of(cls, clients: Clients, region: str | None, fleet: str) -> "Journal":
        """Return a fleet's journal. Refuse to begin one beside that of its name as a number."""
        with reading("Keystone"):
            project_id = clients.session.get_project_id()
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        fleets = home / "watcher-preemptible" / "fleets"
        prefix = quote(f"{region or ''}-{project_id}-", safe="")
        own, as_stored = fleets / (prefix + fleet), fleets / (prefix + as_number(fleet))
        if as_stored != own and os.path.exists(as_stored) and not os.path.exists(own):
            raise stored_as_number(fleet, f"a journal in {as_stored}")
        return cls(own)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep any other process on this machine from changing the fleet."""
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            lock = (self._directory / "lock").open("w")
        except OSError as error:
            raise PreemptibleError(f"{error}; set XDG_STATE_HOME to a writable place") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PreemptibleError("this fleet is being run; stop that process first") from None
            yield

    def record(self, event: Event) -> None:
        with _despite_a_full_disk():
            with self._log.open("a", encoding="ascii") as log:
                log.write(json.dumps(asdict(event)) + "\n")
            if self._log.stat().st_size > _MAX_LOG_BYTES:
                self._log.replace(self._older_log)

    def events(self) -> list[Event]:
        found = []
        for path in filter(Path.exists, (self._older_log, self._log)):
            for line in path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # A crash can tear a line.
                    found.append(Event(**json.loads(line)))
        return found

    def remember(self, memory: Memory) -> None:
        text = json.dumps(vars(memory), default=vars)
        if text != self._saved:
            with _despite_a_full_disk():
                draft = self._memory.with_suffix(".new")
                draft.write_text(text, encoding="ascii")
                draft.replace(self._memory)
                self._saved = text

    def recall(self) -> Memory:
        memory = Memory()
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(self._memory.read_bytes())
            memory.servers.update({key: Sighting(**v) for key, v in saved["servers"].items()})
            memory.backoffs.update({key: Backoff(**v) for key, v in saved["backoffs"].items()})
            memory.returns = ReturnBackoff(**saved.get("returns", {}))
        return memory


@contextlib.contextmanager
def _despite_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        LOG.warning("The fleet's journal is not written: %s", error)
