"""Our clients against canned answers: regions, the auxiliary services, and who gets the blame."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import requests
import testtools
from keystoneauth1 import access, fixture, session
from keystoneauth1.identity.access import AccessInfoPlugin

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS
from watcher_preemptible.clients.regions import RegionUnset
from watcher_preemptible.common.errors import CloudUnreadable

KINDS = ("compute", "placement", "infra-optim", "image", "network", "volumev3", "identity")
CONNECTING = """
from unittest import mock
from tests.unit.test_auxiliary import credentials
{}
with mock.patch("keystoneauth1.loading.load_auth_from_conf_options") as load:
    load.return_value = credentials("east", "west")
    connect().nova.flavors()
"""
IN_WATCHER = """
import watcher.conf
from watcher_preemptible.plugin.connection import _clients as connect
"""
IN_NOVA = "from watcher_preemptible.scheduler.connection import new_clients as connect"


def credentials(*regions, kinds=KINDS):
    token = fixture.V3Token()
    token.set_project_scope()
    for kind in kinds:
        service = token.add_service(kind)
        for region in regions:
            suffix = "/v3/project" if kind == "volumev3" else ""
            for interface in "public", "internal":
                service.add_endpoint(
                    interface, f"http://127.0.0.1:9/{region}/{kind}{suffix}", region
                )
    return AccessInfoPlugin(access.create(body=token, auth_token="token"))


class Canned(requests.adapters.BaseAdapter):
    """Answers by the end of the path: with a body, a status, an error or a function."""

    def __init__(self, answers):
        self.answers, self.calls = answers, []

    def send(self, request, **options):
        url = urlsplit(request.url)
        self.calls.append(url.path)
        answer = next((a for end, a in self.answers.items() if url.path.endswith(end)), 404)
        if isinstance(answer, Exception):
            raise answer
        answer = answer(parse_qs(url.query)) if callable(answer) else answer
        response = requests.Response()
        response.status_code, body = (answer, {}) if isinstance(answer, int) else (200, answer)
        response.request, response._content = request, json.dumps(body).encode()
        return response

    def close(self):
        pass


class ClientsTestCase(testtools.TestCase):
    def clients(self, answers, regions=("east",), kinds=KINDS, **options):
        self.cloud, http = Canned(answers), session.Session(credentials(*regions, kinds=kinds))
        http.mount("http://", self.cloud)
        return Clients(http, **{"retries": 0, **options})


class RegionTest(ClientsTestCase):
    def test_no_service_is_called_while_the_region_is_in_doubt(self):
        clients = self.clients({}, ("east", "west"))
        for call in (
            clients.nova.flavors,
            lambda: clients.nova.order("force_delete", "a-server"),
            clients.placement.providers,
            clients.watcher.standing_audits,
            clients.cinder.stranded_volumes,
            clients.glance.takes_a_snapshot,
            clients.neutron.check,
            clients.adapter("compute").get_endpoint_data,
        ):
            error = self.assertRaises(RegionUnset, call)
            self.assertRegex(str(error), r"^set OS_REGION_NAME.*\(east, west\)")
        self.assertEqual([], self.cloud.calls)

    def test_a_named_region_or_address_or_a_single_region_leaves_no_doubt(self):
        address = {"compute": {"endpoint_override": "http://127.0.0.1:9/west/compute"}}
        for regions, options in (
            (("east", "west"), {"region_name": "west"}),
            (("east", "west"), {"endpoints": address}),
            (("west",), {}),
        ):
            self.clients({"/detail": {"flavors": []}}, regions, **options).nova.flavors()
            self.assertEqual(["/west/compute/flavors/detail"], self.cloud.calls)

    def test_each_service_names_its_own_option(self):
        for imports, option in (
            (IN_WATCHER, r"\[nova(_client)?\] region_name in watcher.conf"),
            (IN_NOVA, r"\[placement\] region_name in nova.conf"),
        ):
            command = [sys.executable, "-c", CONNECTING.format(imports)]
            ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
            self.assertRegex(ran.stderr.decode(), f"RegionUnset: set {option}")


class AuxiliaryTest(ClientsTestCase):
    def test_a_service_that_the_cloud_lacks_is_no_obstacle(self):
        absent = ("block-storage", "image", "network")
        for options in {"kinds": ["compute"]}, {"absent": absent}:
            clients = self.clients({}, **options)
            self.assertEqual(set(), clients.cinder.stranded_volumes())
            self.assertEqual(set(), clients.neutron.vnic_types("a-server"))
            self.assertTrue(clients.glance.takes_a_snapshot())
            self.assertEqual([], self.cloud.calls)

    def test_volumes_are_stranded_on_a_backend_that_no_live_service_has(self):
        services = [
            {"host": host, "state": state, "cluster": cluster}
            for host, state, cluster in (
                ("alone", "down", None),
                ("well", "up", None),
                ("covered", "down", "ceph"),
                ("covering", "up", "ceph"),
            )
        ]

        def volumes(query):
            last = "marker" in query
            page = {"volumes": [{"id": f"{query['host'][0]}-{1 + last}"}]}
            return page if last else {**page, "volumes_links": [{"rel": "next"}]}

        answers = {"/v3/project/os-services": {"services": services}, "/volumes": volumes}
        self.assertEqual({"alone-1", "alone-2"}, self.clients(answers).cinder.stranded_volumes())

    def test_a_snapshot_needs_room_in_the_image_quota(self):
        for count, size, room in (2, 5, True), (-1, -1, True), (1, 9, False), (9, 4, False):
            usage = {
                "image_count_total": {"usage": 1, "limit": count},
                "image_size_total": {"usage": 5, "limit": size},
            }
            glance = self.clients({"/image/v2/info/usage": {"usage": usage}}).glance
            self.assertEqual(room, glance.takes_a_snapshot())

    def test_neutron_is_named_only_when_it_is_why_nova_fails(self):
        stall = requests.Timeout()
        for nova, neutron, blamed in (
            (500, 503, "Neutron"),
            (stall, stall, "Neutron"),
            (500, {"ports": []}, "Nova"),
            (requests.ConnectionError(), 503, "Nova"),
        ):
            api = self.clients({"/a-server": nova, "/detail": nova, "/v2.0/ports": neutron}).nova
            for call in (api.servers,), (api.server, "a-server"):
                self.assertIn(f"read {blamed}", str(self.assertRaises(CloudUnreadable, *call)))

    def test_an_order_that_times_out_is_sent_once(self):
        clients = self.clients({"/action": requests.Timeout()}, retries=3)
        self.assertRaises(API_ERRORS, clients.nova.order, "shelve", "a-server")
        self.assertEqual(1, len(self.cloud.calls))
