"""Runs the manual's own commands and files, as a user would, also in the background."""

import os
import re
import signal
import subprocess
import textwrap
from pathlib import Path

import fixtures
import requests
from testtools import content

from tests.functional import preempting
from watcher_preemptible_sandbox import services

ROOT = Path(__file__).parents[2]


def section(page, title=None):
    """Return a page of the manual, or the part of it from a title that starts so to the next."""
    text = (ROOT / "doc" / "source" / f"{page}.rst").read_text()
    parts = re.split(r"^(?=.+\n=+\n\n)(?<=\n\n)", text, flags=re.MULTILINE)
    return next(each for each in parts if each.startswith(title)) if title else text


def blocks_in(text):
    """Yield each code block's language, its caption and its text."""
    pattern = r"^\.\. code-block:: (\w+)\n(?:   :caption: (.*)\n)?\n((?:   .*\n|\n)+)"
    for language, caption, body in re.findall(pattern, text, re.MULTILINE):
        yield language, caption, textwrap.dedent(body).strip() + "\n"


def blocks(page, language):
    """Return the text of a page's code blocks in that language."""
    return [body for found, _, body in blocks_in(section(page)) if found == language]


def commands(page):
    return re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)


def unprinted(lines, output):
    """Return those that the output lacks. ``...`` stands for anything, and spaces may differ."""
    printed = re.sub(" +", " ", output)

    def pattern(line):
        return ".*".join(map(re.escape, re.sub(" +", " ", line).split("...")))

    return [line for line in lines if not re.search(pattern(line), printed)]


def get(url):
    with requests.Session() as session:
        session.trust_env = False  # No proxy stands between us and loopback.
        return session.get(url, timeout=60)


def sample(metrics, name, **labels):
    """Return the sum of a page's samples that have these labels, or None if it has none."""
    values = [
        float(value)
        for has, value in re.findall(
            rf"^watcher_preemptible_{name}(\{{.*\}})? (\S+)$", metrics, re.M
        )
        if all(f'{key}="{text}"' in has for key, text in labels.items())
    ]
    return sum(values) if values else None


class Background:
    """A command that runs beside the test, with its output in a file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                ["bash", "-c", f"exec {command}"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # A shell's background job ignores Ctrl-C, and its children would inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                **options,
            )

    def find(self, pattern):
        """Wait until the output matches, and return the match."""

        def matched():
            ended = self.process.poll() is not None
            if (match := re.search(pattern, self.log.read_text())) or not ended:
                return match
            raise AssertionError(f"It ended without {pattern!r}: {self.log.read_text()}")

        return preempting.PreemptingTestCase.wait_for(matched, f"{pattern!r} in the output")

    def stop(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return self.process.wait(120)


class ManualTestCase(preempting.PreemptingTestCase):
    """Commands run in ``self.directory``."""

    def setUp(self):
        super().setUp()
        self.directory = Path(self.useFixture(fixtures.TempDir()).path)

    def shell(self, command, user="admin", fails=False, **variables):
        """Return the finished process. One that ``fails`` must say why in one line."""
        result = subprocess.run(
            ["bash", "-c", command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
            **self._options(user, variables),
        )
        self.assertEqual(fails, result.returncode != 0, result.stderr)
        if fails:
            self.assertEqual(1, len(result.stderr.splitlines()), result.stderr)
        return result

    def follow(self, text, **finders):
        """Save the files and run the commands of some text, and check what it says they print.

        A finder gives the value of a variable that the text leaves to the reader.
        """
        outputs = []
        for language, caption, body in blocks_in(text):
            if caption:
                (self.directory / caption).write_text(body)
            steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)", body, re.MULTILINE)
            for command, shown in steps if language == "console" else ():
                known = {name: find() for name, find in finders.items() if f"${name}" in command}
                if assignment := re.fullmatch(r"(\w+)=\$\((.*)\)", command):
                    value = self.shell(assignment[2], **known).stdout.strip()
                    finders[assignment[1]] = lambda value=value: value
                    continue
                result = self.shell(f"set -o pipefail; {command}", **known)
                outputs.append(output := result.stdout + result.stderr)
                self.assertEqual([], unprinted(shown.splitlines(), output), f"{command}\n{output}")
        self.assertNotEqual([], outputs)
        return "".join(outputs)

    def background(self, command, user="admin", **variables):
        log = self.directory / f"{self.getUniqueInteger()}.log"
        running = Background(command, log, **self._options(user, variables))
        self.addCleanup(running.stop)
        self.addOnException(
            lambda _: self.addDetail(log.name, content.text_content(log.read_text()))
        )
        return running

    def _options(self, user, variables):
        environment = {
            **self.cloud.environment(user),
            "PATH": f"{services.SCRIPTS}{os.pathsep}{os.environ['PATH']}",
            "XDG_STATE_HOME": str(self.directory / "state"),
            **variables,
        }
        return {"cwd": self.directory, "env": environment}
