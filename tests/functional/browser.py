"""A headless Chromium, and the few things that a person does with it."""

import os
import shutil
from pathlib import Path

import fixtures
from selenium import webdriver
from selenium.common import exceptions
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-dev-shm-usage", "--window-size=1280,1100"),
)


class Browser(fixtures.Fixture):
    """One user's browser, logged in.

    Elements are named by CSS selectors. ``SCREENSHOTS`` names a directory for pictures.
    """

    # Race: two users cannot take turns in one browser. A request of a page that was left goes on,
    # and Horizon's late answer sets the first user's cookie again after the second has logged in.
    def __init__(self, root, user, password):
        super().__init__()
        self._root, self._user, self._password = root, user, password

    def _setUp(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        profile = self.useFixture(fixtures.TempDir()).path
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        for flag in (*_FLAGS, f"--user-data-dir={profile}", *as_root):
            options.add_argument(flag)
        self.driver = webdriver.Chrome(
            options, webdriver.ChromeService(shutil.which("chromedriver"))
        )
        self.addCleanup(self.driver.quit)
        passing = (
            exceptions.ElementClickInterceptedException,
            exceptions.ElementNotInteractableException,
            exceptions.StaleElementReferenceException,
        )
        self._wait = WebDriverWait(self.driver, 180, 0.1, passing)
        self._log_in()

    def _log_in(self):
        self.open("/auth/login/?next=/settings/")
        self.fill(username=self._user, password=self._password)
        self.click("#loginBtn")
        self.find("#sidebar")

    def open(self, path):
        self.driver.get(self._root + path)

    def find(self, selector, text=""):
        """Wait for a visible element that has this text."""

        def found(_driver):
            matches = (each for each in self.all(selector) if each.is_displayed())
            try:
                return next((each for each in matches if text in each.text), None)
            except exceptions.WebDriverException as error:
                # Chromium's other word for a stale element, when the page changes during the call.
                if "does not belong to the document" not in str(error.msg):
                    raise
                return None

        return self._wait.until(found, f"No {selector} says {text!r}")

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find_message(self, text):
        """Wait for Horizon's word on an action, even if it has faded, as it does after 3 s."""
        self._wait.until(
            lambda driver: text in driver.execute_script(_MESSAGES), f"No message says {text!r}"
        )

    def click(self, selector, text=""):
        def clicked(_driver):
            element = self.find(selector, text)
            # Race: a click goes to a point, and is lost without an error if the element moves away.
            self._wait_until_still()
            element.click()
            return True

        self._wait.until(clicked, f"No {selector} that says {text!r} can be clicked")

    def fill(self, **fields):
        for name, value in fields.items():
            field = self.find(f"#id_{name}")
            self._wait_until_still()  # A dialog takes the focus once it has slid in.
            if field.tag_name == "select":
                self.find(f"#id_{name} option", value)  # One choice can fetch the next's options.
                Select(field).select_by_visible_text(value)
            else:
                field.send_keys(value)

    def rows(self, selector):
        """Return the cells of each row by their columns' titles, in one go: a page may refresh."""
        return [dict(row) for row in self.driver.execute_script(_ROWS, selector)]

    def wait_for_rows(self, selector, are_right=bool):
        """Wait, without a reload, until the rows pass a check. Return them."""
        return self._wait.until(
            lambda _: are_right(rows := self.rows(selector)) and rows, f"{selector} stays as it is"
        )

    def text(self, selector):
        return self.driver.execute_script(_TEXT, selector)

    def search(self, words):
        self.find("#id_q").clear()
        self.fill(q=words)
        self.leave_by(".spot-filter button")

    def leave_by(self, selector, text=""):
        """Click, and wait for the next page."""
        self.driver.execute_script("window.isOldPage = true")
        self.click(selector, text)
        self._wait.until(lambda driver: not driver.execute_script("return window.isOldPage"))
        self._wait_until_still()

    def resize(self, width, height=1100):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self._wait_until_still()

    def misfits(self, selector):
        """Return the text of each part of an element that juts out of it, or is crushed."""
        return self.driver.execute_script(_MISFITS, selector)

    def photograph(self, name):
        if directory := os.environ.get("SCREENSHOTS"):
            self._wait_until_still()
            self.driver.save_screenshot(Path(directory, f"{name}.png"))

    def _wait_until_still(self):
        """Wait until nothing slides, and no part of the page is still being fetched."""
        self._wait.until(lambda driver: driver.execute_script(_STILL), "The page does not settle")


_MISFITS = """
const whole = document.querySelector(arguments[0])
const edge = Math.min(innerWidth, whole.getBoundingClientRect().right) + 1
return [...whole.querySelectorAll("td, p, li, .btn, .alert, .label")]
  .filter(each => each.getBoundingClientRect().right > edge
    || each.scrollWidth > each.clientWidth + 1
    || (each.innerText.length > 20 && each.offsetHeight && each.offsetWidth < 90))
  .map(each => each.innerText)
"""
_ROWS = """
return [...document.querySelectorAll(`${arguments[0]} tbody tr:not(.empty)`)]
  .map(row => [...row.cells].map(cell => [cell.dataset.label, cell.innerText.trim()]))
"""
_TEXT = "return document.querySelector(arguments[0])?.innerText ?? ''"
_STILL = """
return document.readyState === "complete"
  && !window.jQuery?.active
  && !document.getAnimations().some(each => each instanceof CSSTransition)
"""
_MESSAGES = 'return document.querySelector("#main_content .messages")?.textContent ?? ""'
