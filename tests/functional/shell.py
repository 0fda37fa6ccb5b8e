"""Runs ``openstack`` inside the test's process, which saves seconds a command."""

import io
import logging
import os
import re
import shlex
from unittest import mock

from openstackclient.shell import OpenStackShell

from tests.functional.manual import blocks
from tests.functional.preempting import PreemptingTestCase


def commands_in(page):
    """Return the arguments of each ``openstack`` command on a page of the manual."""
    text = "".join(blocks(page, "console")).replace("\\\n", "")
    return [shlex.split(line) for line in re.findall(r"^\$ openstack (.*)", text, re.MULTILINE)]


class ShellTestCase(PreemptingTestCase):
    def openstack(self, *arguments, user="admin", code=0):
        """Return standard output and standard error.

        Other plugins keep their first client for the whole process, so change ``user`` only for
        ``preemptible`` commands.
        """
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, self.cloud.environment(user), clear=True),
            mock.patch.multiple("sys", stdout=out, stderr=err),
            mock.patch.object(logging.root, "handlers", []),
            mock.patch.object(logging.getLogger("stevedore.extension"), "disabled", True),
        ):
            actual = OpenStackShell().run(list(map(str, arguments)))
        self.assertEqual(code, actual, out.getvalue() + err.getvalue())
        return out.getvalue(), err.getvalue()
