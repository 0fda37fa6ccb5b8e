"""A fleet whose servers' tags, or whose journal, spell its name as YAML 1.1 read it."""

from unittest import mock

import fixtures
import testtools
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.unit.test_auxiliary import ClientsTestCase
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.times import to_text
from watcher_preemptible.tenants.fleet.journal import Event, Journal
from watcher_preemptible.tenants.fleet.member import tags
from watcher_preemptible.tenants.fleet.nova import FleetServers
from watcher_preemptible.tenants.fleet.stored_names import as_number, provider_of


class SpellingTest(testtools.TestCase):
    @settings(derandomize=True, max_examples=100, deadline=None, database=None)
    @given(st.from_regex(r"(0|0x|0b|[1-9])[0189_]{0,3}[018a](\.[05]{0,2})?", fullmatch=True))
    @example("007")
    @example("1.00")
    def test_it_is_what_a_reader_of_yaml_1_1_gives(self, name):
        value = yaml.safe_load(name)
        is_whole = not isinstance(value, str) and value == int(value)
        self.assertEqual(str(value) if is_whole else name, as_number(name))

    def test_a_provider_of_that_very_name_keeps_its_servers(self):
        self.assertEqual("007", provider_of("7", ["spot", "007"]))
        self.assertEqual("7", provider_of("7", ["007", "7"]))
        self.assertEqual("gone", provider_of("gone", ["007"]))


class FleetNameTest(ClientsTestCase):
    def servers_of(self, fleet):
        """``self.running`` names the fleets that have a server."""

        def listed(query):
            body = {"name": "a", "status": "ACTIVE", "created": to_text(0), "flavor": {}}
            servers = [{**body, "id": name, "tags": tags(name, "spot")} for name in self.running]
            found = [each for each in servers if query["tags"][0] in each["tags"]]
            return {"servers": [] if "marker" in query else found}

        return FleetServers(self.clients({"/servers/detail": listed}), fleet)

    def test_it_is_not_built_a_second_time(self):
        self.running = ["7"]
        error = self.assertRaises(PreemptibleError, self.servers_of("007").read)
        self.assertIn("write 'name: 7' to go on with that fleet", str(error))
        self.assertEqual(["7"], [each.id for each in self.servers_of("7").read()])

    def test_a_new_fleet_starts(self):
        self.running = ["other"]
        self.assertEqual([], self.servers_of("007").read())

    def test_two_fleets_stay_apart_even_if_one_loses_every_server(self):
        self.running = ["7", "007"]
        servers = self.servers_of("007")
        self.assertEqual(["007"], [each.id for each in servers.read()])
        self.running = ["7"]
        self.assertEqual([], servers.read())


class JournalNameTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        home = self.useFixture(fixtures.TempDir()).path
        self.useFixture(fixtures.EnvironmentVariable("XDG_STATE_HOME", home))

    def journal(self, fleet):
        clients = mock.Mock(**{"session.get_project_id.return_value": "project"})
        return Journal.of(clients, "a/region", fleet)

    def run_once(self, fleet):
        journal = self.journal(fleet)
        with journal.exclusive():
            journal.record(Event("started", detail=fleet))

    def test_it_is_not_left_behind(self):
        self.run_once("7")
        message = str(self.assertRaises(PreemptibleError, self.journal, "007"))
        self.assertIn("/fleets/a%2Fregion-project-7; write 'name: 7' to go on", message)
        self.assertEqual(["7"], [event.detail for event in self.journal("7").events()])

    def test_two_fleets_keep_their_own(self):
        self.run_once("007")
        self.run_once("7")
        for fleet in ("007", "7"):
            self.assertEqual([fleet], [event.detail for event in self.journal(fleet).events()])
