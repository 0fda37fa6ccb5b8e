"""Draws the results of several settings side by side."""

from collections.abc import Mapping
from pathlib import Path

from watcher_preemptible.common.errors import InvalidFile, PreemptibleError
from watcher_preemptible.common.text import plain
from watcher_preemptible.ops.simulation.result import ReplayResult

_PANELS = ("On-Demand Refused", "Preempted", "Lost Hours", "Lost Work", "Finished Work")
_IF_ANY = ("Moved", "Not Ready")


class Chart:
    """Checks at once what it can, so that a long simulation does not end in an error."""

    def __init__(self, path: str) -> None:
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise PreemptibleError(
                "--chart needs matplotlib: pip install 'watcher-preemptible[chart]'"
            ) from None
        self._path = Path(path)
        if self._path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InvalidFile(f"{plain(path)}: a chart's name ends in .png, .svg or .pdf")
        if not self._path.parent.is_dir():
            raise InvalidFile(f"{plain(path)}: its folder does not exist")
        self._figure = Figure(layout="constrained")

    def draw(self, results: Mapping[str, ReplayResult]) -> None:
        figure, rows = self._figure, range(len(results))
        columns = [result.columns() for result in results.values()]
        titles = [*_PANELS, *(t for t in _IF_ANY if any(each.get(t) for each in columns))]
        figure.set_size_inches(3 * (len(titles) + 1), 1.5 + 0.55 * len(results))
        *panels, use = figure.subplots(1, len(titles) + 1, sharey=True)
        for axes, title in zip(panels, titles, strict=True):
            values = [each[title] for each in columns]
            axes.bar_label(axes.barh(rows, values, color="slategray"), fmt="%.0f", padding=2)
            axes.set(title=title, xticks=[], xlim=(0, 1.4 * max(1, *values)))
        classes = list(next(iter(results.values())).utilisation)
        for number, name in enumerate(classes):
            height = 0.8 / len(classes)
            places = [row - 0.4 + (number + 0.5) * height for row in rows]
            shares = [result.utilisation[name] for result in results.values()]
            use.barh(places, shares, height, label=name)
        use.set(title="Utilisation, %", xlim=(0, 100))
        use.set_yticks(
            rows, [label.replace(" ", "\n") if "=" in label else label for label in results]
        )
        use.invert_yaxis()
        use.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        try:
            figure.savefig(self._path)
        except OSError as error:
            raise InvalidFile(f"{plain(self._path)}: {error.strerror}") from None
