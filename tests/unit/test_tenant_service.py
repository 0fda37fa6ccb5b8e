"""The API's pages and refusals. ``test_tenant_api`` has its tokens and its answers."""

from unittest import mock

import fixtures
import hypothesis
import testtools
from hypothesis import strategies as st
from webob import Request
from webob.dec import wsgify

from watcher_preemptible.ledger.present import NotReadYet
from watcher_preemptible.tenants.service import app
from watcher_preemptible.tenants.service.pages import Asked, Rows


class RequestsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.answers = mock.Mock()
        self.answers.events.return_value = self.answers.servers.return_value = Rows(0, {})

    def ask(self, target, **options):
        routes = wsgify(app.Routes(self.answers, self.answers, mock.Mock()).answer)
        request = Request.blank(target, headers={"X-Project-Id": "own"}, **options)
        return request.get_response(wsgify(lambda each: app._screened(each, routes)))

    def test_a_refusal_names_its_cause_and_reads_nothing(self):
        for target, options, status, words in (
            ("/v1/events?limit=0", {}, 400, "limit"),
            ("/v1/events?limit=ten", {}, 400, "limit"),
            (f"/v1/events?limit={'9' * 3000}", {}, 400, "limit"),
            ("/v1/events?limit=1&limit=2", {}, 400, "twice"),
            ("/v1/events?sinse=2026-01-01", {}, 400, "since"),
            ("/v1/events?since=yesterday", {}, 400, "2026-01-31T12:00:00Z"),
            ("/v1/flavors?project_id=other", {}, 400, "no such parameter"),
            ("/v1/servers?all_projects=maybe", {}, 400, "all_projects"),
            ("/v1/servers?project_id=", {}, 400, "project_id"),
            ("/v1/admin/report?by=project,host", {}, 400, "by"),
            ("/v1/events?marker=%ff", {}, 400, "UTF-8"),
            ("/v1/hosts", {}, 404, "openapi.json"),
            ("/v1/servers", {"method": "DELETE"}, 405, "read-only"),
            ("/v1/servers", {"body": b"{}"}, 413, "body"),
            (f"/v1/events?marker={'x' * 5000}", {}, 414, "4096"),
        ):
            answer = self.ask(target, **options)
            self.assertEqual(status, answer.status_code, target[:40])
            self.assertIn(words, answer.json["errors"][0]["detail"])
            self.assertLess(len(answer.body), 400)
        self.assertEqual([], self.answers.mock_calls)

    def test_times_are_read_as_people_write_them(self):
        for text in "1970-01-02", "1970-01-02T00:00:00Z", "1970-01-02T01:00:00+01:00":
            self.ask(f"/v1/events?since={text}")
            self.answers.events.assert_called_with(Asked("own", 1000), since=86400)

    def test_a_cloud_that_was_never_read_is_no_empty_list(self):
        self.answers.servers.side_effect = NotReadYet("the cell of compute-7 is down")
        self.useFixture(fixtures.FakeLogger())
        answer = self.ask("/v1/servers")
        self.assertEqual((503, False), (answer.status_code, "compute-7" in answer.text))

    @hypothesis.settings(derandomize=True, max_examples=60, deadline=None, database=None)
    @hypothesis.given(st.sets(st.text("ab &+=%é", min_size=1), max_size=12), st.integers(1, 5))
    def test_pages_give_each_row_once_even_as_rows_go(self, keys, limit):
        rows = {key: {"id": key} for key in keys}
        self.answers.servers.return_value = Rows(0, rows)
        link, seen = f"/v1/servers?limit={limit}", []
        while link:
            page = self.ask(link).json
            self.assertLessEqual(len(page["servers"]), limit)
            seen += [rows.pop(each["id"])["id"] for each in page["servers"]]
            link = page["next"]
        self.assertEqual(sorted(keys), seen)
