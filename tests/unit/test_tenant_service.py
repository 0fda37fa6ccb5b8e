"""The API's cache, pages and refusals. ``test_tenant_api`` has its tokens and its answers."""

from unittest import mock

import hypothesis
import testtools
from hypothesis import strategies as st
from webob import Request
from webob.dec import wsgify

from watcher_preemptible.tenants.service import app
from watcher_preemptible.tenants.service.answers import NotReadYet, Rows


class RequestsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.answers = mock.Mock()
        self.answers.events.return_value = self.answers.servers.return_value = Rows(0, {})

    def ask(self, target, **options):
        routes = wsgify(app.Routes(self.answers, mock.Mock()).answer)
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
            ("/v1/events?project_id=other", {}, 400, "no such parameter"),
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
            self.answers.events.assert_called_with("own", since=86400)

    def test_a_cloud_that_was_never_read_is_no_empty_list(self):
        self.answers.servers.side_effect = NotReadYet
        self.assertEqual(503, self.ask("/v1/servers").status_code)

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
