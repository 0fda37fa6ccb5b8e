"""Victims and CPU time at 1,500 hosts, against the plain walk and one large integer program."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import baselines, cases, clouds
from benchmarks.figures import Figure, cpu_seconds
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.readers.snapshot import parse_snapshot


@dataclass(frozen=True)
class Comparison:
    name: str
    one_kind: bool
    walk: int | None
    preference: int
    fewest: int
    proven: bool
    seconds: float
    program: int | None
    program_seconds: float


def measure(options: argparse.Namespace) -> Iterator[Figure]:
    sets = [("generated", clouds.generated(1500), cases.GENERATED)]
    if options.traces:
        sets.append(("trace", clouds.traced(options.traces), cases.TRACED))
    results = []
    for label, document, some in sets:
        cloud = parse_snapshot(document)
        yield Figure(
            f"{label}: hosts", len(cloud.hosts), detail=f"{len(cloud.instances)} instances"
        )
        for case in some:
            results.append(each := _compare(f"{label}: {case.name}", cloud, case))
            yield Figure(
                f"{each.name}: fewest victims",
                each.fewest,
                at_most=each.program,
                at_least=each.program,
                detail=f"walk {each.walk}, preference {each.preference}; {each.seconds:.3f} s"
                f"{'' if each.proven else ', not proven'}; program {each.program_seconds:.2f} s"
                f"{', unfinished' if each.program is None else ''}",
            )
    timed = [each for each in results if each.one_kind and each.program is not None]
    ours, theirs = sum(each.seconds for each in timed), sum(each.program_seconds for each in timed)
    yield Figure(
        "times faster than the program, with one kind of target",
        theirs / ours,
        at_least=10,
        detail=f"{ours:.2f} s against {theirs:.1f} s, over the {len(timed)} cases that it finished",
    )
    if options.chart:
        _draw(results, options.chart)


def _compare(name: str, cloud: Cloud, case: cases.Case) -> Comparison:
    parameters = case.parameters()
    seconds, decision = cpu_seconds(partial(decide, cloud, case.parameters("fewest")))
    solve = partial(baselines.integer_program, cloud, parameters)
    program_seconds, program = cpu_seconds(solve, runs=1)
    if program is not None:
        program_seconds = min(program_seconds, cpu_seconds(solve, runs=4)[0])
    return Comparison(
        name,
        case.one_kind,
        baselines.plain_walk(cloud, parameters),
        len(decide(cloud, parameters).victims),
        len(decision.victims),
        decision.proven,
        seconds,
        program,
        program_seconds,
    )


def _draw(results: list[Comparison], path: Path) -> None:
    from matplotlib.figure import Figure as Canvas

    canvas = Canvas(figsize=(10, 6), layout="constrained")
    victims, times = canvas.subplots(1, 2, sharey=True)
    names = [each.name for each in results]
    finished = [None if each.program is None else each.program_seconds for each in results]
    for axes, label, marker, colour, values in (
        (victims, "plain walk", "s", "C7", [each.walk for each in results]),
        (victims, "preference", "D", "C1", [each.preference for each in results]),
        (victims, "fewest", "o", "C0", [each.fewest for each in results]),
        (times, "fewest", "o", "C0", [each.seconds for each in results]),
        (times, "integer program", "s", "C3", finished),
    ):
        axes.plot(values, names, marker, color=colour, label=label)
    for axes, label in ((victims, "victims"), (times, "CPU seconds, if it finished")):
        axes.set(xscale="log", xlabel=label)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    victims.invert_yaxis()
    canvas.savefig(path)
