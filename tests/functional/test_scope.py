"""Scopes, exclusions, and the kinds of capacity that Placement knows."""

import uuid

from tests.functional.preempting import OLD, PreemptingTestCase
from watcher_preemptible_sandbox import layout


def excluding(**entries):
    return [{"exclude": [{kind: some} for kind, some in entries.items()]}]


class ScopeTest(PreemptingTestCase):
    def test_aggregates_and_zones_add_up_and_hosts_can_be_excluded(self):
        (one,), (two,), (three,) = (self.old(host=f"compute-{n}") for n in (1, 2, 3))
        rack = self.cloud.create_aggregate("rack-2", "compute-2")
        by_name = {"host_aggregates": [{"name": "rack-1"}]}
        zone_b = {"availability_zones": [{"name": "zone-b"}]}
        node = layout.HOSTS["compute-2"].node
        for scope, expected in [
            ([], {one, two, three}),
            ([by_name], {one}),
            ([{"host_aggregates": [{"id": rack["id"]}]}], {two}),
            ([by_name, zone_b], {one, three}),
            (excluding(compute_nodes=[{"name": "compute-1"}]), {two, three}),
            (excluding(compute_nodes=[{"name": node}]), {one, three}),
            (excluding(host_aggregates=[{"name": "rack-2"}]), {one, three}),
        ]:
            planned = self.victims(self.plan_for(scope, cpu_free_percentage=100))
            self.assertEqual(expected, set(planned), scope)

        self.preempt([zone_b], cpu_free_percentage=100)
        self.assertDeleted(three)
        self.assertUntouched(one, two)
        self.preempt([by_name], cpu_free_percentage=100)
        self.assertDeleted(one)
        self.assertUntouched(two)

    def test_each_exclusion_protects_a_server_booted_a_moment_ago(self):
        self.cloud.create_aggregate("rack-3", "compute-3")
        # A cycle before the boots, so that a cached model would not know them.
        self.plan_for([], cpu_free_percentage=100)
        by_id, plain = self.cloud.boot_many(2, host="compute-1")
        by_project = self.cloud.boot(host="compute-1", user="bob")
        by_metadata = self.cloud.boot(host="compute-1", metadata={"keep": "Yes"})
        by_host = self.cloud.boot(host="compute-2")
        by_aggregate = self.cloud.boot(host="compute-3")
        scope = excluding(
            instances=[{"uuid": by_id.upper()}, {"uuid": str(uuid.uuid4())}],
            projects=[{"uuid": self.cloud.users["bob"].project_id}],
            instance_metadata=[{"keep": "yes"}],
            compute_nodes=[{"name": "compute-2"}],
            host_aggregates=[{"name": "rack-3"}],
        )
        self.preempt(scope, cpu_free_percentage=100, min_instance_age=0)
        self.assertDeleted(plain)
        self.assertUntouched(by_id, by_project, by_metadata, by_host, by_aggregate)

    def test_custom_classes_and_child_providers(self):
        (bystander,) = self.old(host="compute-4", age=2 * OLD)
        fpgas = self.old(2, "spot.fpga", "compute-4")
        (gpu,) = self.old(1, "spot.gpu", "gpu-1")
        self.preempt([], resource_free_percentage={"CUSTOM_FPGA": 75, "vgpu": 100})
        self.assertDeleted(fpgas[0], gpu)
        self.assertUntouched(bystander, fpgas[1])

    def test_a_shared_provider_counts_once(self):
        self.share_addresses(2, "compute-1", "compute-2")
        specs = {"lifecycle:preemptable": "true", "resources:IPV4_ADDRESS": "1"}
        self.cloud.create_flavor("spot.address", extra_specs=specs)
        first, second = self.old(2, "spot.address", host=None)

        self.preempt([], resource_free_percentage={"IPV4_ADDRESS": 50})
        self.assertDeleted(first)
        self.assertUntouched(second)

    def test_more_than_one_page_of_servers(self):
        page = self.sandbox.settings.page_size
        # Nova lists the newest first, so the oldest server is on the last page.
        (oldest,) = self.old(1, "spot.private", age=2 * OLD)
        others = self.cloud.boot_many(page + 1)
        everything = self.plan_for([], cpu_free_percentage=100, min_instance_age=0)
        self.assertEqual({oldest, *others}, set(self.victims(everything)))
        self.preempt([], cpu_free_percentage=100, min_instance_age=0, max_preemptions=1)
        self.assertDeleted(oldest)
        self.assertEqual(set(others), set(self.cloud.servers()))

    def test_the_embedded_flavor_decides_but_the_operator_has_a_brake(self):
        nova = self.cloud.admin.nova
        flag = {"lifecycle:preemptable": "true"}
        late = self.cloud.create_flavor("flagged-late")
        braked, gentler, retired = (
            self.cloud.create_flavor(name, extra_specs=flag)
            for name in ("braked", "gentler", "retired")
        )
        servers = {
            name: self.old(1, name)[0] for name in ("flagged-late", "braked", "gentler", "retired")
        }
        nova.post(f"/flavors/{late}/os-extra_specs", {"extra_specs": flag})
        nova.delete(f"/flavors/{braked}/os-extra_specs/lifecycle:preemptable")
        nova.post(
            f"/flavors/{gentler}/os-extra_specs",
            {"extra_specs": {"lifecycle:preempt_policy": "shelve"}},
        )
        nova.delete(f"/flavors/{retired}")

        self.preempt(cpu_free_percentage=100)
        self.assertUntouched(servers["flagged-late"], servers["braked"])
        self.assertShelved(servers["gentler"])
        self.assertDeleted(servers["retired"])
