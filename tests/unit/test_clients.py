from unittest import mock
from urllib.parse import parse_qs, urlparse

import hypothesis
import testtools
from hypothesis import strategies as st
from keystoneauth1 import session
from novaclient import exceptions

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.errors import CloudUnreadable


def listed_by(clients, count, max_limit, doubled=0, bad=None):
    """List servers as Nova pages them, and return their ids and the number of calls."""

    def get(url):
        (marker,) = parse_qs(urlparse(url).query).get("marker", [None])
        fault = bad.get(int(marker), "") if bad and marker else ""
        if fault.startswith("fails"):
            raise exceptions.BadRequest(400)
        marker = None if fault else marker
        # The newest are both build requests and instances, and use up two places on their page.
        start, places = (int(marker) + 1, max_limit) if marker else (0, max_limit - doubled)
        page = [{"id": str(each)} for each in range(start, count)][:places]
        link = {"servers_links": [{"rel": "next"}]} if len(page) == max_limit else {}
        return None, {"servers": page, **link}

    with mock.patch.object(clients.nova, "at") as nova_at:
        clients.nova.show = lambda server_id: None if bad[int(server_id)] == "fails" else {"id": 1}
        calls = nova_at().client.get
        calls.side_effect = get
        servers = clients.nova.listing("/servers/detail", "servers", all_tenants=1)
    return [int(each["id"]) for each in servers], calls.call_count


class PagingTest(testtools.TestCase):
    @hypothesis.settings(derandomize=True, deadline=None)
    @hypothesis.given(
        st.integers(1, 12), st.lists(st.tuples(st.integers(0, 30), st.integers(0, 6)), max_size=4)
    )
    def test_a_page_that_was_cut_short_is_not_taken_for_the_last(self, max_limit, clouds):
        clients = Clients(session.Session())
        for count, doubled in clouds:
            ids, _calls = listed_by(clients, count, max_limit, min(doubled, max_limit // 2))
            self.assertEqual(list(range(count)), ids)

    @hypothesis.settings(derandomize=True, deadline=None)
    @hypothesis.given(
        st.integers(4, 12),
        st.integers(0, 30),
        st.dictionaries(st.integers(0, 29), st.sampled_from(["fails", "leads back"]), max_size=1),
    )
    def test_a_bad_marker_hides_no_server(self, max_limit, count, bad):
        ids, _calls = listed_by(Clients(session.Session()), count, max_limit, bad=bad)
        self.assertEqual(list(range(count)), ids)

    def test_a_list_that_cannot_go_on_is_an_error(self):
        for bad in ({0: "fails", 1: "fails"}, {1: "fails, though the server is there"}):
            self.assertRaises(CloudUnreadable, listed_by, Clients(session.Session()), 5, 2, bad=bad)

    def test_a_page_too_short_to_have_been_full_is_the_last(self):
        clients = Clients(session.Session())
        self.assertEqual(2, listed_by(clients, 11, max_limit=10)[1])
        self.assertEqual(1, listed_by(clients, 4, max_limit=10)[1])
