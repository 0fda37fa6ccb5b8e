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
        return [
            [cell.text for cell in row.find_elements(By.TAG_NAME, "td")]
            for row in self.all(f"{selector} tbody tr")
        ]

    def too_wide_at(self, width, selector):
        """Make the window that wide, and return the text of each cell that does not fit in it."""
        metrics = {"width": width, "height": 1400, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self._wait_until_still()
        return self.driver.execute_script(_TOO_WIDE, selector)

    def photograph(self, name):
        if directory := os.environ.get("SCREENSHOTS"):
            self._wait_until_still()
            self.driver.save_screenshot(Path(directory, f"{name}.png"))

    def _wait_until_still(self):
        """Wait until nothing slides, and no part of the page is still being fetched."""
        self._wait.until(lambda driver: driver.execute_script(_STILL), "The page does not settle")


_TOO_WIDE = """
return [...document.querySelectorAll(`${arguments[0]} td, ${arguments[0]} .btn`)]
  .filter(each => each.getBoundingClientRect().right > innerWidth
    || each.scrollWidth > each.clientWidth + 1)
  .map(each => each.innerText)
"""
_STILL = """
return document.readyState === "complete"
  && !window.jQuery?.active
  && !document.getAnimations().some(each => each instanceof CSSTransition)
"""
_MESSAGES = 'return document.querySelector("#main_content .messages")?.textContent ?? ""'
