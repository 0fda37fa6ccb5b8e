"""Spare the services work that they would repeat for every request, with the same result.

Each shortcut is a cache or an equivalent of a library's function. None changes an answer.
"""

import functools
import sys
import time
from typing import Any


def take(project: str) -> None:
    """Install those that help this project. Call it before the project's modules load."""
    if project in ("nova", "placement", "watcher", "cinder", "neutron"):
        _share_default_dialect()
        _load_policy_once_a_second()
    if project in ("nova", "watcher", "cinder"):
        _look_fields_up_directly()
    if project == "placement":
        _trust_own_schemas()
        _keep_table_aliases()


def keep_nova_validators() -> None:
    """Nova makes a new validator class for each request."""
    from nova.api.validation import validators

    create = validators._SchemaValidator
    known: dict[tuple[Any, ...], Any] = {}

    def validator(schema: Any, *arguments: Any, **keywords: Any) -> Any:
        # The validator holds its schema, so no other can get that id.
        key = id(schema), *arguments, *keywords.items()
        if key not in known:
            known[key] = create(schema, *arguments, **keywords)
        return known[key]

    validators._SchemaValidator = validator


def _share_default_dialect() -> None:
    """To compile a query with joins, SQLAlchemy adapts each column's type to a new dialect."""
    from sqlalchemy.sql.elements import ClauseElement

    create = getattr(ClauseElement, "_default_dialect", None)
    known: dict[str, Any] = {}

    def default_dialect(element: Any) -> Any:
        if create and element.stringify_dialect not in known:
            known[element.stringify_dialect] = create(element)
        return known[element.stringify_dialect]

    if create:
        _replace(ClauseElement, "_default_dialect", default_dialect)


def _load_policy_once_a_second() -> None:
    """For each check of a rule, oslo.policy looks for its files and goes through all rules."""
    from oslo_policy.policy import Enforcer

    load = Enforcer.load_rules

    def load_rules(self: Any, force_reload: bool = False) -> None:
        state = int(time.monotonic()), len(self.registered_rules)
        if force_reload or not self.rules or getattr(self, "_sandbox_loaded", None) != state:
            load(self, force_reload)
            self._sandbox_loaded = state

    _replace(Enforcer, "load_rules", load_rules)


def _look_fields_up_directly() -> None:
    """A versioned object lists all its fields whenever it is asked whether one is set."""
    from oslo_versionedobjects.base import VersionedObject

    search = VersionedObject.obj_attr_is_set

    def obj_attr_is_set(self: Any, attrname: str) -> bool:
        if attrname in self.fields:
            return hasattr(self, f"_obj_{attrname}")
        return bool(search(self, attrname))

    _replace(VersionedObject, "obj_attr_is_set", obj_attr_is_set)


def _trust_own_schemas() -> None:
    """For each request, Placement first checks its own schema against the meta-schema."""
    import jsonschema

    def validate(instance: Any, schema: Any, **options: Any) -> None:
        validator = jsonschema.validators.validator_for(schema)(schema, **options)
        if error := jsonschema.exceptions.best_match(validator.iter_errors(instance)):
            raise error

    _replace(jsonschema, "validate", validate)


def _keep_table_aliases() -> None:
    """Placement copies all columns of a table for each alias in each query."""
    import sqlalchemy

    create = sqlalchemy.alias

    @functools.cache
    def alias_at(_caller: tuple[Any, int], table: Any, name: str) -> Any:
        return create(table, name=name)

    def alias(selectable: Any, name: str | None = None) -> Any:
        if not name or not isinstance(selectable, sqlalchemy.Table):
            return create(selectable, name=name)
        # One for each line of code: a subquery that shared its query's alias would correlate.
        caller = sys._getframe(1)
        return alias_at((caller.f_code, caller.f_lineno), selectable, name)

    _replace(sqlalchemy, "alias", alias)


def _replace(owner: Any, name: str, value: Any) -> None:
    setattr(owner, name, value)
