"""Horizon's tables, made to fit a phone, and with a filter and pages."""

from collections.abc import Callable, Sequence
from typing import Any

from django.core.paginator import Paginator
from django.utils.html import conditional_escape, format_html, strip_tags
from django.utils.safestring import SafeData
from horizon import tables
from horizon.tables.base import Cell
from horizon.utils.functions import get_page_size

_LONGEST_WORD = 18


def column(title: str, content: Callable[[Any], object]) -> Any:
    """Horizon would sort only the page that is shown, so no column offers that."""
    return tables.Column(content, verbose_name=title, sortable=False)


class LabelledCell(Cell):
    """In a narrow window a row is a block, and each cell shows its column's title itself."""

    def __init__(self, datum: Any, column: Any, row: Any) -> None:
        super().__init__(
            datum, column, row, {"data-label": conditional_escape(column.verbose_name)}
        )

    @property
    def value(self) -> Any:
        content = super().value
        text = (
            strip_tags(content.replace("<br>", " ")) if isinstance(content, SafeData) else content
        )
        # If any word might be broken, the browser would crush the columns of short names.
        has_long_word = any(len(word) > _LONGEST_WORD for word in str(text).split())
        return format_html('<div class="{}">{}</div>', "any-length" * has_long_word, content)


class TableOptions:
    """Each table's ``Meta`` derives from this, since Horizon passes none on to a subclass."""

    cell_class = LabelledCell
    footer = False
    multi_select = False


class PagedTableOptions(TableOptions):
    footer = True


class Table(tables.DataTable):
    """Its rows may be any values. ``empty`` stands in for none."""

    empty = ""

    def __init__(self, request: Any, rows: Sequence[Any]) -> None:
        super().__init__(request, rows, needs_form_wrapper=False)

    def css_classes(self) -> str:
        return "stacking"

    def get_object_id(self, datum: Any) -> str:
        return str(id(datum))  # No action posts a row back, so it only has to be unique.

    def get_empty_message(self) -> str:
        return self.empty


class PagedTable(Table):
    """It shows one page of the rows that match the filter.

    Both are part of the address, and not of the session as in Horizon's own filter. So a refresh,
    the Back button and a link that is sent to a colleague all show the same rows.
    """

    def __init__(self, request: Any, rows: Sequence[Any]) -> None:
        self._wanted = request.GET.get("q", "").casefold().split()
        matching = list(filter(self._matches, rows)) if self._wanted else rows
        self._page = Paginator(matching, get_page_size(request)).get_page(request.GET.get("page"))
        super().__init__(request, list(self._page))

    def words_of(self, row: Any) -> Sequence[object]:
        """Return all by which the filter finds a row."""
        raise NotImplementedError

    def get_empty_message(self) -> str:
        return "Nothing matches the filter." if self._wanted else self.empty

    def has_prev_data(self) -> bool:
        return bool(self._page.has_previous())

    def has_more_data(self) -> bool:
        return bool(self._page.has_next())

    def get_prev_pagination_string(self) -> str:
        return self._query_for_page(self._page.number - 1)

    def get_pagination_string(self) -> str:
        return self._query_for_page(self._page.number + 1)

    def _query_for_page(self, number: int) -> str:
        query = self.request.GET.copy()
        query["page"] = str(number)
        return str(query.urlencode())

    def _matches(self, row: Any) -> bool:
        text = " ".join(str(each) for each in self.words_of(row) if each).casefold()
        return all(word in text for word in self._wanted)
