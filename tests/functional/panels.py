"""What the tests of Horizon's panels share."""

import importlib.util
import shutil
from pathlib import Path

import fixtures
import testtools

from tests.functional import base
from tests.functional.pooled import PooledTestCase

# Markup, and an expression for AngularJS, which Horizon defuses by changing its brackets.
ODD_NAME, AS_SHOWN = "<b>web</b> {$ 6*7 $}", "<b>web</b> {% 6*7 %}"
SUBMIT = ".modal input[type=submit]"
A_TIME = r"20\d\d-\d\d-\d\d \d\d:\d\d:\d\d UTC"


@base.takes_long
@testtools.skipUnless(
    all(map(importlib.util.find_spec, ("watcher_dashboard", "selenium")))
    and shutil.which("chromedriver"),
    "needs the extra dashboard, and Chromium",
)
class PanelTestCase(PooledTestCase):
    """A test is one long visit, since each starts Horizon and compiles its style sheets anew."""

    def setUp(self):
        super().setUp()
        self.directory = Path(self.useFixture(fixtures.TempDir()).path)
        self.sandbox.start("horizon")

    def browser_of(self, user):
        from tests.functional.browser import Browser

        settings = self.sandbox.settings
        return self.useFixture(Browser(settings.url("horizon"), user, settings.password))

    def assertFits(self, selector="#content_body", picture=None):
        """Check what ``self.browser`` shows on a phone, on a tablet and on a desktop."""
        for width in (390, 800, 1280):
            self.browser.resize(width)
            self.assertEqual([], self.browser.misfits(selector), width)
            if picture:
                self.browser.photograph(picture if width == 1280 else f"{picture}-{width}")

    def assertShows(self, row, **cells):
        """Match a row's cells. A title is given in lower case, with underscores."""
        by_name = {title.lower().replace(" ", "_"): text for title, text in row.items()}
        for name, pattern in cells.items():
            self.assertRegex(by_name[name], pattern, row)
