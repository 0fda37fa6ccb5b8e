"""A directive that takes the manual's text from the code."""

import importlib
import inspect

from docutils.parsers.rst import Directive


class Docstring(Directive):
    """``.. docstring:: module:Class`` inserts a plugin's docstring."""

    required_arguments = 1

    def run(self):
        module, name = self.arguments[0].split(":")
        text = inspect.getdoc(getattr(importlib.import_module(module), name))
        self.state_machine.insert_input([*text.splitlines(), ""], self.arguments[0])
        return []


def setup(app):
    app.add_directive("docstring", Docstring)
    return {"parallel_read_safe": True}
