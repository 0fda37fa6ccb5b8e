"""The pieces of which cells and sentences are made. Each escapes the text that it is given."""

import math
import time
from collections.abc import Iterable
from datetime import datetime, timezone
from functools import cache
from importlib import resources
from typing import Any

from django.template import defaultfilters, engines
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe
from django.utils.timezone import localtime


@cache
def shared_template(name: str) -> Any:
    """Horizon finds templates by panel, and either panel may be installed alone."""
    return engines["django"].from_string(resources.files(__package__).joinpath(name).read_text())


def link(text: object, view: str, *arguments: object) -> Any:
    """Return a link to one of Horizon's pages, such as ``admin:instances:detail``."""
    try:
        return format_html('<a href="{}">{}</a>', reverse(f"horizon:{view}", args=arguments), text)
    except NoReverseMatch:  # That panel is switched off, or a person has mistyped the id.
        return format_html("{}", text)


def moment(seconds: float) -> str:
    """Return a time in the user's own time zone."""
    local = localtime(datetime.fromtimestamp(seconds, timezone.utc))
    return str(defaultfilters.date(local, "Y-m-d H:i:s T"))


def deadline(seconds: float) -> Any:
    """Return a time, and a countdown to it that the page keeps running."""
    left = math.floor(seconds - time.time())
    return format_html(
        '{} (<span data-deadline="{}">{}</span>)',
        moment(seconds),
        f"{seconds:.0f}",
        f"in {left} s" if left > 0 else "due now",
    )


def lines(parts: Iterable[object]) -> Any:
    """Return one below the other those that are not empty, or ``None`` if all are."""
    return format_html_join(mark_safe("<br>"), "{}", ((each,) for each in parts if each)) or None


def alert(text: object) -> Any:
    return format_html('<div class="alert alert-danger">{}</div>', text)


def in_red(text: str | None) -> Any:
    return format_html('<span class="text-danger">{}</span>', text) if text else None
