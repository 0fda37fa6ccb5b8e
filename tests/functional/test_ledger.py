"""The ledger on the real services: the harm that it records, its model, and MariaDB."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import sqlalchemy as sa
from prometheus_client import generate_latest

from tests.functional import base, scheduling
from tests.functional.manual import sample
from tests.functional.test_report import ReportTestCase
from tests.unit.ledger import test_database, test_following, test_owners
from tests.unit.ledger.model import ModelCloud
from watcher_preemptible.clients import Clients
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.ledger.lives import Order
from watcher_preemptible.ops.exporter.harm import HarmCounter
from watcher_preemptible.tenants.ledger_client import LedgerApi
from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.client import Api, Client


class HarmTest(scheduling.SchedulingTestCase):
    def test_each_wait_and_each_refusal_is_recorded_and_counted_once(self):
        counter = HarmCounter(LedgerApi(Clients(Client(self.sandbox.settings).session)))

        def metrics():
            return generate_latest(SimpleNamespace(collect=counter.read)).decode()

        notice = {**layout.SPOT, "lifecycle:preempt_notice": "8"}
        self.cloud.create_flavor("spot.warned", 4, 8192, 40, notice)
        self.fill("compute-1", flavor="spot.warned")
        kept, deleted = (self.cloud.boot("spot.small", wait=False) for _ in range(2))
        for refused in kept, deleted:
            self.cloud.wait_for_status(refused, "ERROR")
        self.cloud.admin.nova.delete(f"/servers/{deleted}")  # As a fleet does at once.
        served = self.cloud.boot("ondemand.large", wait=False)
        self.wait_for(lambda: sample(metrics(), "waiting_boots") == 1, "the boot to wait")
        self.cloud.wait_for_status(served, "ACTIVE")
        self.cloud.create_flavor("huge", vcpus=8)
        hopeless = self.cloud.boot("huge", wait=False)
        self.cloud.wait_for_status(hopeless, "ERROR")
        self.wait_for(lambda: sample(metrics(), "boot_wait_seconds_count") == 2, "two waits")

        boots = {
            b["server_id"]: b for b in self.cloud.admin.preemptible.get("/admin/boots")["boots"]
        }
        self.assertEqual(
            {
                **dict.fromkeys((kept, deleted), ("spot.small", "refused")),
                served: ("ondemand.large", "served"),
                hopeless: ("huge", "refused"),
            },
            {key: (each["flavor"], each["outcome"]) for key, each in boots.items()},
        )
        self.assertLessEqual(8, boots[served]["waited_seconds"])
        self.assertIn("cannot make room", boots[hopeless]["reason"])
        page = metrics()
        for value, name, labels in (
            (2, "refused_spot_boots_total", {"reason": "no-capacity"}),
            (1, "boot_wait_seconds_count", {"outcome": "served"}),
            (0, "boot_wait_seconds_bucket", {"outcome": "served", "le": "5.0"}),
            (1, "refused_boots_last_hour", {"kind": "on-demand"}),
            (0, "waiting_boots", {}),
        ):
            self.assertEqual(value, sample(page, name, **labels), name)


class ModelTest(ReportTestCase):
    """The model of the property tests answers the follower's calls as Nova does."""

    OFFLOADS = True
    STEPS = (
        ("shelve", "SHELVED_OFFLOADED", None, None),
        ("unshelve", "ACTIVE", None, "compute-2"),
        ("live-migration", "ACTIVE", None, "compute-1"),
        ("resize", "VERIFY_RESIZE", "spot.large", "compute-2"),
        ("revertResize", "ACTIVE", None, None),
        ("migrate", "VERIFY_RESIZE", None, "compute-2"),
        ("confirmResize", "ACTIVE", None, None),
        ("delete", "DELETED", None, None),
    )

    def shown(self, clients, server_id, since):
        """Return all that the follower learns of a server, but for the exact times."""
        nova, changed = clients.nova, {"changes-since": to_text(since)}
        (body,) = nova.server_bodies(uuid=server_id, **changed)
        last = Order.parse(nova.orders(server_id)[-1])
        leaves_a_host = last.kind not in ("unshelve", "confirmResize", "delete")
        is_turn = last.kind in ("shelve", "unshelve")
        return {
            "server": [body[key] for key in ("status", "OS-EXT-SRV-ATTR:host")],
            "flavor": body["flavor"]["original_name"],
            "relaunched": to_seconds(body["OS-SRV-USG:launched_at"]) >= since,
            "terminated": bool(body["OS-SRV-USG:terminated_at"]),
            "order": (last.kind, last.had_error, last.start >= since),
            "source": leaves_a_host and nova.host_that_got(server_id, last.request_id),
            "finished": is_turn and nova.has_a_host_finished(server_id, last.request_id),
            "migrated": server_id in nova.migrated_ids(),
            "offloaded": server_id in nova.offloaded_ids(),
            "shown": bool(nova.show(server_id)),
            "witness": [each["id"] == server_id for each in nova.last_deleted_before(2**32, 5)],
        }

    def order_in_nova(self, server, kind, status, flavor, host):
        if kind == "delete":
            self.delete(server)
        elif kind == "resize":
            self.resize(server, flavor)
        elif kind == "live-migration":
            body = {"host": host, "block_migration": "auto"}
            self.order(server, "os-migrateLive", status, body, user="admin")
        else:
            self.order(server, kind, status, host and {"host": host}, user="admin")

    def test_a_life_looks_the_same(self):
        for host in self.cloud.settings.hosts.keys() - {"compute-1", "compute-2"}:
            self.cloud.update_host(host, status="disabled")
        clients, model = Clients(Client(self.sandbox.settings).session), ModelCloud(10**9)
        model.offloads = self.OFFLOADS
        server, guest = (
            self.cloud.boot("spot.small", "compute-1"),
            model.boot("spot.small", "compute-1"),
        )

        def generations(cloud):
            return sum(each["generation"] for each in cloud.placement.providers().values())

        for kind, status, flavor, host in self.STEPS:
            since, before = int(time.time()) + 1, (generations(clients), generations(model))
            self.wait_for(lambda since=since: time.time() >= since, "the next second")
            self.order_in_nova(server, kind, status, flavor, host)
            model.sleep(10)
            model.order(guest, kind, flavor, host)
            self.assertEqual(
                self.shown(model, guest.id, model.time), self.shown(clients, server, since)
            )
            if generations(model) > before[1]:
                self.assertLess(before[0], generations(clients), kind)
        self.archive_nova()
        model.archive()
        for nova, server_id in (clients.nova, server), (model, guest.id):
            self.assertEqual(([], []), (nova.orders(server_id), nova.last_deleted_before(2**32, 5)))


class ModelWithoutOffloadTest(ModelTest):
    options = {"nova": {"DEFAULT": {"shelved_offload_time": -1}}}
    OFFLOADS = False
    STEPS = (
        ("shelve", "SHELVED", None, None),
        ("unshelve", "ACTIVE", None, None),
        ("shelve", "SHELVED", None, None),
        ("delete", "DELETED", None, None),
    )


@base.needs_full
class LostShelveTest(ReportTestCase):
    def test_a_shelve_that_never_reached_its_host_is_billed_as_running(self):
        server = self.cloud.boot("spot.small", "compute-1")
        self.sandbox.kill("compute-1")
        self.cloud.act(server, "shelve", user="alice")
        self.cloud.update_host("compute-1", forced_down=True)
        time.sleep(4)  # For long enough to show in the report.
        self.delete(server)
        total = self.cloud.admin.preemptible.get("/admin/report")["total"]
        self.assertEqual(0, total["shelved_seconds"])
        self.assertLessEqual(4, sum(run["seconds"] for run in total["runs"]))


class OnMariaDb:
    _numbers = itertools.count()

    def new_database(self):
        sandbox, _cloud = base.shared_sandbox()
        sandbox.start("mariadb")
        name = f"ledger_test_{os.getpid()}_{next(self._numbers)}"
        server = sa.create_engine(sandbox.settings.database_url("ledger"), poolclass=sa.NullPool)

        def run(statement):
            with server.begin() as connection:
                connection.exec_driver_sql(statement)

        run(f"CREATE DATABASE {name} CHARACTER SET utf8")
        self.addCleanup(run, f"DROP DATABASE {name}")
        return sandbox.settings.database_url(name)


@base.needs_sandbox
@base.needs_full
class RandomLivesOnMariaDbTest(OnMariaDb, test_following.RandomLivesTest):
    pass


@base.needs_sandbox
@base.needs_full
class OutageOnMariaDbTest(OnMariaDb, test_following.OutageTest):
    pass


@base.needs_sandbox
@base.needs_full
class FirstStartOnMariaDbTest(OnMariaDb, test_following.FirstStartTest):
    pass


@base.needs_sandbox
@base.needs_full
class OwnersOnMariaDbTest(OnMariaDb, test_owners.OwnersTest):
    pass


@base.needs_sandbox
@base.needs_full
class DatabaseOnMariaDbTest(OnMariaDb, test_database.DatabaseTest):
    pass


@base.needs_full
class TwoProcessesTest(ReportTestCase):
    def test_they_share_the_work_and_count_nothing_twice(self):
        self.sandbox.start("preemptible-2")
        apis = [self.cloud.admin.preemptible, Api(self.cloud.admin.session, self.second_url())]

        def both_catch_up():
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(lambda api: api.get("/admin/sources", catch_up=True), apis))

        servers = self.old(3, "spot.shelve")
        both_catch_up()
        self.preempt(cpu_free_percentage=50)
        both_catch_up()
        self.sandbox.kill("preemptible")
        self.delete(servers[-1])
        report = apis[1].get("/admin/report")
        self.assertEqual(
            (3, {"headroom": 1}), (report["total"]["servers"], report["total"]["events"])
        )
        spans = self.cloud.databases.run("ledger", "SELECT server_id FROM spans ORDER BY ended")
        self.assertCountEqual([*servers, servers[0]], spans)
        self.assertIn(servers[-1], spans[:2], "the second process has ended its span")

    def second_url(self):
        return f"{self.sandbox.settings.url('preemptible-2')}/v1"
