"""The manual names every setting as the code has it, and stays short."""

import json
import re

import testtools

from tests.functional.manual import ROOT, section, unprinted
from watcher_preemptible.model import flavor
from watcher_preemptible.policy import schema
from watcher_preemptible.scheduler import options as of_nova
from watcher_preemptible.tenants.service import options as of_api

PAGES = sorted((ROOT / "doc" / "source").glob("*.rst"))


def documented(title):
    return dict(re.findall(r"^``(\S+)`` +(\S+) +\S", table_rows(title), re.MULTILINE))


def table_rows(title):
    tables = re.findall(r"^=+ =[= ]+\n(?:.+\n)+", section("settings", title), re.MULTILINE)
    return "".join(tables)


def spelt(default):
    return "unset" if default is None else json.dumps(default).strip('"')


def of_schema(rules, without=()):
    return {k: spelt(v.get("default")) for k, v in rules["properties"].items() if k not in without}


def of_options(options):
    return {each.name: spelt(each.default) for each in options}


class SettingsTest(testtools.TestCase):
    def test_each_has_its_row_with_its_default(self):
        from watcher_preemptible.plugin import options as of_watcher

        for title, settings in {
            "Parameters of workload_preemption": of_schema(schema.PREEMPTION),
            "Parameters of workload_resumption": of_schema(
                schema.RESUMPTION, schema.PERCENTAGE_NAMES
            ),
            "Parameters of workload_reservation": of_schema(schema.RESERVATION),
            "watcher.conf": of_options(of_watcher.OPTIONS),
            "nova.conf": of_options(of_nova.OPTIONS),
            "watcher-preemptible.conf": of_options(dict(of_api.list_opts())[of_api.GROUP]),
        }.items():
            self.assertEqual(settings, documented(title))

    def test_the_changelog_names_each_option_that_nova_conf_has_lost(self):
        changelog = (ROOT / "CHANGELOG.rst").read_text()
        self.assertEqual([], [name for name in of_nova.REMOVED if f"``{name}``" not in changelog])

    def test_each_flavor_property_has_its_row(self):
        names = {v for v in vars(flavor).values() if isinstance(v, str) and v[:10] == "lifecycle:"}
        self.assertEqual(names - {flavor.MISSPELT_FLAG}, documented("Flavor properties").keys())


class ManualTest(testtools.TestCase):
    def test_it_stays_short(self):
        self.assertLessEqual(len(PAGES), 30)

    def test_the_readme_links_to_every_page(self):
        linked = set(re.findall(r"doc/source/(\S+\.rst)", (ROOT / "README.rst").read_text()))
        self.assertEqual({page.name for page in PAGES} - {"index.rst"}, linked)

    def test_every_pip_install_has_constraints(self):
        for page in (*PAGES, ROOT / "README.rst"):
            self.assertEqual([], re.findall(r"pip install (?!-c ).*", page.read_text()), page.name)

    def test_a_runbook_is_held_to_its_output(self):
        shown = ["| a | ... | c |", "Spared 2 victims."]
        self.assertEqual(shown[1:], unprinted(shown, "| a   | b | c |\nSpared 1 victim."))
