"""Runs the benchmarks, and exits with 1 if a figure misses its target."""

import argparse
import importlib
import pkgutil
import sys
from functools import partial
from pathlib import Path

import benchmarks
from benchmarks.clouds import TRACE_HOSTS, TRACE_WORKLOADS
from benchmarks.workloads import GIVEN_CLOUD, GIVEN_WORKLOAD


def main() -> int:
    names = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name != "__main__"]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names}
    parts = [name for name, module in modules.items() if hasattr(module, "measure")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    usual = [name for name in parts if not hasattr(modules[name], "ONLY_BY_NAME")]
    parser.add_argument("--only", nargs="+", choices=parts, default=usual, help="parts to run")
    parser.add_argument(
        "--traces",
        type=partial(_folder, (TRACE_HOSTS, TRACE_WORKLOADS)),
        help="folder cluster-trace-gpu-v2023/csv of alibaba/clusterdata; left out if not given",
    )
    parser.add_argument(
        "--workloads",
        type=partial(_folder, (GIVEN_CLOUD, GIVEN_WORKLOAD)),
        help=f"folder with a {GIVEN_CLOUD} and a {GIVEN_WORKLOAD} to add to the simulated ones",
    )
    parser.add_argument("--chart", type=Path, help="draw the victims part's results in this file")
    options = parser.parse_args()

    missed = False
    for name in options.only:
        print(f"\n== {modules[name].__doc__}", flush=True)
        for figure in modules[name].measure(options):
            print(figure, flush=True)
            missed |= not figure.met
    return int(missed)


def _folder(files: tuple[str, ...], text: str) -> Path:
    for name in files:
        if not Path(text, name).is_file():
            raise argparse.ArgumentTypeError(f"{text} has no {name}")
    return Path(text)


if __name__ == "__main__":
    sys.exit(main())
