"""A cloud in memory that answers as Nova does, and counts for itself how long each server ran.

``tests/functional/test_ledger.py`` holds it to the real Nova.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from types import SimpleNamespace

from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.ledger.present import HOSTS
from watcher_preemptible.ledger.stored_hosts import StoredHosts
from watcher_preemptible.model.cloud import Host, Inventory
from watcher_preemptible.model.host_owners import OWNERS_KEY
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.readers.cache import ProviderSummary
from watcher_preemptible.readers.topology import ProviderRef, Topology

HOST_NAMES = ("compute-1", "compute-2", "compute-3")
FLAVORS = {"spot.small": 1, "spot.large": 4, "ondemand.small": 1}
OWNER = "alice"


def flavor_body(name, **more_specs):
    specs = {"lifecycle:preemptable": "true", **more_specs} if name.startswith("spot") else {}
    sizes = {"vcpus": FLAVORS[name], "ram": 512, "disk": 1, "ephemeral": 0, "swap": 0}
    return {"original_name": name, **sizes, "extra_specs": specs}


@dataclass
class Guest:
    id: str
    flavor: str
    host: str | None
    created: int
    status: str = "ACTIVE"
    updated: int = 0
    launched: int = 0
    terminated: int | None = None
    last_host: str | None = None
    before_resize: tuple | None = None
    orders: list = field(default_factory=list)
    project: str = OWNER
    specs: dict = field(default_factory=dict)
    """What its copy of the flavor has beside the usual ones."""
    metadata: dict = field(default_factory=lambda: {"password": "secret"})

    @property
    def is_shelved(self):
        return self.status.startswith("SHELVED")

    def body(self):
        return {
            **dict.fromkeys(("id", "name"), self.id),
            "tenant_id": self.project,
            "flavor": flavor_body(self.flavor, **self.specs),
            "status": self.status,
            "image": {"id": "image"},
            "metadata": dict(self.metadata),
            "locked": False,
            "created": to_text(self.created),
            "updated": to_text(self.updated),
            "OS-EXT-SRV-ATTR:host": self.host,
            "OS-EXT-STS:task_state": None,
            "OS-SRV-USG:launched_at": to_text(self.launched),
            "OS-SRV-USG:terminated_at": self.terminated and to_text(self.terminated),
        }


def _takes(guest, kind):
    if kind == "unshelve":
        return guest.is_shelved
    needs = dict.fromkeys(("confirmResize", "revertResize"), "VERIFY_RESIZE")
    return kind == "delete" or guest.status == needs.get(kind, "ACTIVE")


class ModelCloud(Clock):
    """It is its own clock, its own ``Clients``, and their Nova and Placement."""

    def __init__(self, start):
        self.time, self.guests, self.sells_spot = start, {}, False
        #: Whether a shelved server leaves its host, as by Nova's default.
        self.offloads = True
        self.generations = dict.fromkeys(HOST_NAMES, 0)
        #: The truth: spot seconds by month, flavor, host, and whether the server was shelved.
        self.seconds = Counter()
        self.before_call = lambda: None
        self.nova = self.placement = self
        self.actions = []
        #: The members of each of the owner's server groups, and whose group Nova was asked for.
        self.groups, self.asked_for_groups = {}, []
        #: The value of ``lifecycle:owners`` for each host that has one, and each host's size.
        self.owners, self.vcpus = {}, 999
        #: Watcher's continuous audits, by their strategy.
        self.audits = defaultdict(list)
        self.watcher = SimpleNamespace(
            each=self._watchers_rows, standing_audits=lambda strategy: self.audits[strategy]
        )
        self.keystone = SimpleNamespace(has_project=(OWNER, "bob").__contains__)
        self._booted = 0

    def now(self):
        return self.time

    monotonic = now

    def sleep(self, seconds):
        for _ in range(seconds // 10):
            month = to_text(self.time)[:7]
            for each in self.living():
                if each.flavor.startswith("spot"):
                    self.seconds[month, each.flavor, each.last_host, each.is_shelved] += 10
            self.time += 10

    def living(self):
        return [each for each in self.guests.values() if each.status != "DELETED"]

    # What people do.

    def boot(self, flavor, host):
        self._booted, self.sells_spot = self._booted + 1, True
        guest = self.guests[f"s{self._booted}"] = Guest(f"s{self._booted}", flavor, None, self.time)
        self._log(guest, "create")
        self._place(guest, host, launches=True)
        return guest

    def order(self, guest, kind, flavor=None, host=None, by=OWNER):
        """Carry an order out, unless Nova would refuse it in that state."""
        if not _takes(guest, kind):
            return
        if kind in ("resize", "migrate", "live-migration") and host == guest.host:
            return
        self._log(guest, kind, by)
        guest.status = "ACTIVE"
        if kind == "delete":
            guest.status, guest.terminated = "DELETED", self.time
        elif kind == "shelve":
            guest.status = "SHELVED_OFFLOADED" if self.offloads else "SHELVED"
            guest.host = None if self.offloads else guest.host
        elif kind in ("resize", "migrate"):
            guest.status, guest.before_resize = "VERIFY_RESIZE", (guest.flavor, guest.host)
            guest.flavor = flavor if kind == "resize" else guest.flavor
            self._place(guest, host, launches=True)
        elif kind == "revertResize":
            guest.flavor, source = guest.before_resize
            self._place(guest, source, launches=True)
        elif kind == "live-migration" or not guest.host:
            self._place(guest, host, launches=kind == "unshelve")

    def fail(self, guest, kind, leaves_a_trace):
        """Log an order that comes to nothing."""
        if _takes(guest, kind):
            self._log(guest, kind, message="Error" if leaves_a_trace else None)
            guest.orders[-1]["finished"] = False

    def archive(self, older_than=0):
        for each in list(self.guests.values()):
            if each.terminated and each.terminated <= self.time - older_than:
                del self.guests[each.id]

    def _log(self, guest, kind, by=OWNER, message=None):
        guest.updated, at = self.time, to_text(self.time)
        who = {"project_id": by, "user_id": by, "request_id": f"req-{len(guest.orders)}"}
        times = {"start_time": at, "updated_at": at}
        steps = {"host": guest.host, "finished": True}
        guest.orders.append({"action": kind, "message": message, **steps, **who, **times})

    def _place(self, guest, host, launches):
        guest.host = guest.last_host = host
        guest.launched = self.time if launches else guest.launched
        self.generations[host] += 1

    # What the follower calls.

    def concurrently(self, call, items):
        return list(map(call, items))

    def server_bodies(self, version=None, host=None, status=None, uuid=None, **query):
        self.before_call()
        since = to_seconds(query.get("changes-since", "1970-01-01"))
        before = to_seconds(query.get("changes-before", "9999-01-01"))
        return [
            each.body()
            for each in (self.guests.values() if "changes-since" in query else self.living())
            if host in (None, each.host) and status in (None, each.status)
            if uuid in (None, each.id) and since <= each.updated <= before
        ]

    def last_deleted_before(self, moment, count):
        self.before_call()
        deleted = [g for g in self.guests.values() if g.terminated and g.updated <= moment]
        return [each.body() for each in sorted(deleted, key=lambda g: -g.updated)[:count]]

    def show(self, server_id):
        return next((each.body() for each in self.living() if each.id == server_id), None)

    def server_group_of(self, server_id):
        self.asked_for_groups.append(server_id)
        for key, members in self.groups.items() if self.show(server_id) else ():
            if server_id in members:
                living = [each for each in members if self.show(each)]
                return {"id": key, "name": f"job-{key}", "project_id": OWNER, "members": living}
        return None

    def orders(self, server_id):
        self.before_call()
        return list(self.guests[server_id].orders) if server_id in self.guests else []

    def host_that_got(self, server_id, request_id):
        return self._order(server_id, request_id).get("host")

    def has_a_host_finished(self, server_id, request_id):
        return self._order(server_id, request_id).get("finished", False)

    def _order(self, server_id, request_id):
        return next((o for o in self.orders(server_id) if o["request_id"] == request_id), {})

    def migrated_ids(self):
        moves = ("resize", "migrate", "live-migration")
        return {g.id for g in self.living() if any(o["action"] in moves for o in g.orders)}

    def offloaded_ids(self):
        return {each.id for each in self.living() if not each.host}

    def flavors(self):
        return {name: flavor_of(flavor_body(name)) for name in FLAVORS if self.sells_spot}

    def aggregates(self):
        self.before_call()
        return [
            {"id": n, "name": host, "hosts": [host], "metadata": {OWNERS_KEY: value}}
            for n, (host, value) in enumerate(self.owners.items())
        ]

    def providers(self):
        return {host: {"generation": count} for host, count in self.generations.items()}

    def allocations_on_any(self, host):
        self.before_call()
        return {g.id: {"VCPU": FLAVORS[g.flavor]} for g in self.living() if g.host == host}

    def follow_hosts(self, turn):
        """Stand in for that source. Each host is a zone of its own."""

        def summary(host):
            used = sum(each["VCPU"] for each in self.allocations_on_any(host).values())
            inventories = {"VCPU": Inventory(self.vcpus, self.vcpus, used=used)}
            return ProviderSummary(self.generations[host], inventories, frozenset(), exact=True)

        names = {name: name for name in HOST_NAMES}
        topology = Topology(
            {name: Host(name, {}, zone=name) for name in names},
            [ProviderRef(name, self.generations[name], name, (name,)) for name in names],
            Places(names, self.aggregates(), names),
        )
        turn.save_document(HOSTS, StoredHosts(topology, {n: summary(n) for n in names}).stored())

    def _watchers_rows(self, kind, *_page, marker=None, **_order):
        rows = self.actions[::-1] if kind == "actions" else []
        return rows[[row["uuid"] for row in rows].index(marker) + 1 :] if marker else rows

    def fail_after(self, calls):
        """Have one call fail, after that many more."""
        left = iter(range(calls, -1, -1))

        def count_down():
            if next(left, None) == 0:
                raise CloudUnreadable("cannot read Nova: no answer")

        self.before_call = count_down

    def preempt(self, guest, action):
        """Delete or shelve it as Watcher does, and leave its record."""
        self.order(guest, action, by="service")
        at = to_text(self.time)
        inputs = {"resource_id": guest.id, "project_id": OWNER, "flavor": guest.flavor}
        self.actions.append(
            {
                "uuid": f"action-{guest.id}-{self.time}",
                "action_type": f"preempt_{action}",
                "state": "SUCCEEDED",
                "input_parameters": {**inputs, "cause": "headroom", "done_at": at},
                **dict.fromkeys(("created_at", "updated_at"), at),
            }
        )
