"""A client of the ledger's routes, which are for admins."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import status_of
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger.present import Present
from watcher_preemptible.ledger.reader import LedgerReader
from watcher_preemptible.ledger.risk import RiskSample
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.tenants.client import Answer, NoService, TenantApi

# A service that hangs must not keep a command from doing without it.
_PROBE_SECONDS = 5


class LedgerApi:
    """Calls raise ``CloudUnreadable``. The ledger catches up with the cloud before it answers."""

    def __init__(self, clients: Clients) -> None:
        self._clients, self._api = clients, TenantApi(clients, connect_retries=0)

    def sources(self) -> Answer:
        """Return how far the ledger has read each source. That takes it no time."""
        return self._ask(self._api.get, "sources", seconds=_PROBE_SECONDS)

    def get(self, route: str, **query: Any) -> Answer:
        self.sources()
        return self._ask(self._api.get, route, **query)

    def listing(self, route: str, **query: Any) -> Answer:
        self.sources()
        return self._ask(self._api.listing, route, **query)

    def reader(self) -> LedgerReader:
        """Return a reader of the cloud as it is now. Raise if the ledger is out of date."""
        answer = up_to_date(self.get("cloud"))
        return LedgerReader(self._clients, Present.parse(answer.document), answer.as_of)

    def actions_since(self, moment: float) -> list[ActionRecord]:
        """Return our actions that have changed since then, but for those of unanswered plans."""
        listed = up_to_date(self.listing("actions", since=to_text(int(max(moment, 0))))).items
        # One that changes between two pages comes twice.
        return list({each["uuid"]: ActionRecord.parse(each) for each in listed}.values())

    def risk_sample(self, seconds: float) -> RiskSample:
        return RiskSample.parse(up_to_date(self.get("risk", seconds_back=int(seconds))).document)

    def _ask(self, call: Callable[..., Answer], route: str, **query: Any) -> Answer:
        try:
            return call(f"admin/{route}", **query)
        except NoService as error:
            raise NoService(f"the ledger is needed, but {error}") from None
        except CloudUnreadable as error:
            if status_of(error.__cause__) == HTTPStatus.FORBIDDEN:
                why = f"the ledger covers all projects, so the admin role is needed ({error})"
            else:
                why = f"the ledger does not answer: {error}"
            raise CloudUnreadable(why) from error.__cause__


def up_to_date(answer: Answer) -> Answer:
    if answer.warning:
        raise CloudUnreadable(f"the ledger is out of date. {answer.warning}")
    return answer


def reader_for_reports(clients: Clients, say: Callable[[str], None]) -> LiveReader:
    """Return the ledger's reader, or else one that reads the cloud itself."""
    try:
        reader = LedgerApi(clients).reader()
        say(f"These figures are from the ledger, as of {to_text(reader.as_of)}.")
        return reader
    except NoService:
        pass  # It is optional for whoever calls this, and doctor tells of its absence.
    except CloudUnreadable as error:
        say(f"Reading Nova and Placement directly, since {error}")
    return LiveReader(clients, ApiRecords(clients))
