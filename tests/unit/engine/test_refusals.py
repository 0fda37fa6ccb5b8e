"""Bad parameters and bad snapshots are refused in one line that names the cause."""

import copy
import json

import fixtures
import testtools

from tests.unit.engine.clouds import decided, host, snapshot, spot, vm
from watcher_preemptible.common.errors import InvalidFile, InvalidParameters
from watcher_preemptible.readers.snapshot import load_snapshot, parse_snapshot

# The file's order differs from the order of ids, and errors must name the place in the file.
CLOUD = snapshot(host("h", vm("b", spot(2)), vm("a", spot(2)), VCPU=4))
TARGET = {"cpu_free_percentage": 10}

PARAMETERS = [
    ({"skip_locked": True}, "no target"),
    ({**TARGET, "max_preemption": 1}, "did you mean max_preemptions"),
    ({**TARGET, "min_instance_age": -5}, "min_instance_age"),
    ({**TARGET, "preemption_mode": "pause"}, "preemption_mode"),
    ({**TARGET, "victim_selection": "best"}, "victim_selection"),
    ({**TARGET, "skip_locked": "maybe"}, "skip_locked"),
    ({**TARGET, "preemption_preference": "age:up"}, "preemption_preference"),
    ({**TARGET, "preemption_preference": "name:asc"}, "preemption_preference"),
    ({**TARGET, "preemption_preference": [["resource:ram", "asc"]]}, "preemption_preference"),
    ({**TARGET, "request_count": 2}, "needs request_flavor"),
    ({"ram_free_percentage": 100.5}, "at most 100"),
    ({"ram_free_percentage": float("nan")}, "ram_free_percentage"),
    ({"resource_free_percentage": {"GPU": 5}}, "resource_free_percentage"),
    ({"request_flavor": "absent"}, "absent"),
    ({"request_flavor": "of-a", "request_resources": {"VCPU": 1}}, "not both"),
    ({"request_flavor": "of-a", "request_hosts": "h," * 201}, "at most 200"),
    ({"drain_hosts": "h,typo"}, "typo"),
]

INSTANCES = [
    ({"id": "b"}, "instances[1].id: b is repeated from instances[0]"),
    ({"id": ""}, "instances[1].id: must not be empty"),
    ({"id": 7}, "instances[1].id: must be a string, not 7"),
    ({"host": "x"}, "instances[1].host: unknown host x"),
    ({"flavor": "x"}, "instances[1].flavor: unknown flavor x"),
    ({"created": None}, "instances[1].created: must be a string, not None"),
    ({"updated": "noon"}, "instances[1].updated: must be an ISO 8601 time, not 'noon'"),
    ({"locked": "no"}, "instances[1].locked: must be true or false, not 'no'"),
    ({"protect": "yes"}, "instances[1].protect: unknown key"),
    ({"allocations": {"x": {}}}, "instances[1].allocations.x: unknown host or provider"),
]


class RefusalsTest(testtools.TestCase):
    def test_parameters(self):
        for parameters, words in PARAMETERS:
            error = self.assertRaises(InvalidParameters, decided, CLOUD, **parameters)
            self.assertIn(words, str(error))
            self.assertNotIn("\n", str(error))

    def test_instances(self):
        for change, message in INSTANCES:
            document = copy.deepcopy(CLOUD)
            document["instances"][1].update(change)
            self.assertEqual(message, str(self.assertRaises(InvalidFile, parse_snapshot, document)))

    def test_files(self):
        path = self.useFixture(fixtures.TempDir()).join("cloud.json")
        for text, words in (
            ('{"format": 1,\n oops}', "line 2, column 2: not JSON"),
            ('{"format": 1, "format": 1}', "the key format is repeated"),
            (json.dumps({**CLOUD, "format": 2}), "reads format 1, not 2"),
            (json.dumps({**CLOUD, "instances": [3]}), "instances[0]: must be an object"),
        ):
            with open(path, "w") as file:
                file.write(text)
            self.assertIn(words, str(self.assertRaises(InvalidFile, load_snapshot, path)))
