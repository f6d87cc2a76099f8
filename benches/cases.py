"""Runs a benchmark's cases by name, and prints each figure beside its bound."""

import argparse
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from support import parse_options
from wire import ErrorReply


@dataclass
class Result:
    figure: float
    unit: str
    # None if the figure is only reported.
    bound: float | None
    note: str = ""


Cases = Mapping[str, Callable[[], Result]]


def choose(parser: argparse.ArgumentParser, cases: Collection[str]) -> argparse.Namespace:
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(cases)}")
    options = parse_options(parser)
    if unknown := [name for name in options.cases if name not in cases]:
        parser.error(f"unknown case {unknown[0]}; the cases are {', '.join(cases)}")
    return options


def run(cases: Cases, names: list[str]) -> None:
    """Exits with status 1 if a case misses its bound or cannot be finished."""
    all_held = True
    print(f"{'case':<22}{'figure':>8}{'bound':>12}")
    for name in names or cases:
        try:
            result = cases[name]()
        except (ErrorReply, OSError, RuntimeError) as error:
            held, row = False, f"{'':>22}FAILED  {error}"
        else:
            held = result.bound is None or result.figure <= result.bound
            bound, verdict = ("-", "") if result.bound is None else (f"{result.bound:.0f}", "ok" if held else "MISSED")
            row = f"{result.figure:>8.{2 if result.unit == 's' else 0}f} {result.unit:<4}{bound:>7}  {verdict:<8}{result.note}"
        all_held &= held
        print(f"{name:<22}{row}", flush=True)
    sys.exit(not all_held)
