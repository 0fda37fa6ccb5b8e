from unittest import mock
from urllib.parse import parse_qs, urlparse

import testtools
from keystoneauth1 import session

from watcher_preemptible.clients import Clients


class PagingTest(testtools.TestCase):
    def test_a_short_page_without_a_link_is_not_the_last(self):
        # What Nova answers when a server is both a build request and an instance.
        after = {None: ["new", "booting"], "booting": ["older", "oldest"], "oldest": []}

        def get(url):
            (marker,) = parse_qs(urlparse(url).query).get("marker", [None])
            return None, {"servers": [{"id": each} for each in after[marker]]}

        clients = Clients(session.Session())
        with mock.patch.object(clients.nova.client, "get", get):
            listed = clients.nova_list("/servers/detail", "servers", all_tenants=1)
        self.assertEqual(["new", "booting", "older", "oldest"], [each["id"] for each in listed])
