"""Directives that take the manual's text from the code."""

import importlib
import inspect
import json

from docutils.parsers.rst import Directive

from watcher_preemptible.policy import schema


class Docstring(Directive):
    """``.. docstring:: module:Class`` inserts a plugin's docstring."""

    required_arguments = 1

    def run(self):
        module, name = self.arguments[0].split(":")
        text = inspect.getdoc(getattr(importlib.import_module(module), name))
        self.state_machine.insert_input([*text.splitlines(), ""], self.arguments[0])
        return []


class Parameters(Directive):
    """``.. parameters:: PREEMPTION`` inserts a table of a strategy's schema."""

    required_arguments = 1

    def run(self):
        lines = [
            ".. list-table::",
            "   :header-rows: 1",
            "",
            *_row("Parameter", "Default", "Meaning"),
        ]
        for name, rule in getattr(schema, self.arguments[0])["properties"].items():
            default = json.dumps(rule["default"]).strip('"') if "default" in rule else None
            lines += _row(
                f"``{name}``", f"``{default}``" if default else "unset", rule["description"]
            )
        self.state_machine.insert_input([*lines, ""], self.arguments[0])
        return []


def _row(first, *rest):
    return [f"   * - {first}", *(f"     - {cell}" for cell in rest)]


def setup(app):
    app.add_directive("docstring", Docstring)
    app.add_directive("parameters", Parameters)
    return {"parallel_read_safe": True}
