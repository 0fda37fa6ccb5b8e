"""Whether the ledger follows the cloud. Preemption does not need it, but billing does."""

from collections.abc import Iterator

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ops.doctor.installation import Fault, Installation
from watcher_preemptible.tenants.client import NoService
from watcher_preemptible.tenants.ledger_client import LedgerApi

# One failed round is no news, and the other checks tell of a service that is down now.
_LONGEST_DELAY = 300


def not_following(installation: Installation) -> Iterator[Fault]:
    try:
        answer = LedgerApi(installation.clients).sources()
    except NoService:
        yield Fault(
            "the catalog has no tenants' API, so nothing records the spot hours to bill",
            "Install that service. The report, the exporter and the panels need it too.",
            is_warning=True,
        )
        return
    except CloudUnreadable as error:
        yield Fault(str(error), "Start the tenants' API before Nova archives deleted servers.")
        return
    for source in answer.document["sources"]:
        name, as_of, why = source["name"], source["as_of"], source["error"]
        cause = f": {why}" if why else ""
        if not as_of:
            problem = f"the ledger has not read the {name} yet{cause}"
            yield Fault(problem, "A first start can take many minutes.", is_warning=True)
        elif to_seconds(as_of) < answer.as_of - source["interval"] - _LONGEST_DELAY:
            problem = f"the ledger has not read the {name} since {as_of[:19]}Z{cause}"
            yield Fault(problem, "Remove that cause; the log of the tenants' API has more.")
