"""A grid of runs."""

import sys
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep import InputError
from fedlib.experiments.plan import MethodOrName, Plan, make_plan, warn_of_unused
from fedlib.experiments.run import execute
from fedlib.experiments.store import Run

LISTS = {"tiles"}  # settings whose single value is a list

Outcomes = Iterator[tuple[int, Run | Exception]]  # each with the number of its plan


def sweep(
    datasets: Iterable[str | Path] = ("colored-mnist",),
    methods: Iterable[MethodOrName] = ("fedavg",),
    seeds: Iterable[int] = (0,),
    preset: str = "cpu",
    out: str | Path = "runs",
    scheduler: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Run every combination, and return a row a run. A setting given as a list is another axis.

    All settings are checked before anything trains. Finished runs are skipped. A run that fails
    gets the `status` "failed" and its `error`, and the rest go on. With a `scheduler`'s address
    the runs train on Dask workers.
    """
    axes = {"seed": _axis(seeds)} | {name: _axis(value) for name, value in settings.items()}
    for name in LISTS & set(settings):
        if all(isinstance(item, str) for item in axes[name]):
            axes[name] = [settings[name]]
    return run_grid(_axis(datasets), _axis(methods), preset, axes, out, scheduler, progress)


def _axis(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def run_grid(
    datasets: list[Any],
    methods: list[Any],
    preset: str,
    axes: dict[str, list[Any]],
    out: str | Path,
    scheduler: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    for name, values in ({"datasets": datasets, "methods": methods} | axes).items():
        if not values:
            raise InputError(f"The sweep has no value for {name}.")
    # A method meets an axis that it does not read only once.
    distinct: dict[object, Plan] = {}
    for dataset, values_, method in product(datasets, product(*axes.values()), methods):
        given = dict(zip(axes, values_, strict=True))
        plan = make_plan(dataset, method, preset, given, remote=scheduler is not None)
        distinct.setdefault((plan.dataset, plan.method, repr(plan.settings)), plan)
    plans = list(distinct.values())
    warn_of_unused(axes, plans)

    if scheduler is None:
        outcomes = _here(plans, out, progress)
    else:
        from fedlib.remote.dask import on_dask

        outcomes = on_dask(plans, Path(out).expanduser(), scheduler)
    rows = {}
    for number, outcome in outcomes:
        plan = plans[number]
        named = {name: plan.settings[name] for name in axes if name in plan.settings}
        row = {"dataset": plan.dataset, "method": plan.method_name, "preset": preset} | named
        rows[number] = row = row | _result(outcome)
        if progress or row["error"]:
            title = f"{plan.method_name} on {plan.dataset} {named}"
            print(
                f"[{len(rows)}/{len(plans)}] {title}: {row['status']} {row['error'] or ''}",
                file=sys.stderr,
            )
    table = pd.DataFrame([rows[number] for number in sorted(rows)])
    first = ["dataset", "method", "preset", *(name for name in axes if name in table)]
    last = ["status", "caveat", "error", "path"]
    return table[first + [name for name in table if name not in first + last] + last]


def _here(plans: list[Plan], out: str | Path, progress: bool) -> Outcomes:
    for number, plan in enumerate(plans):
        try:
            yield number, execute(plan, out, progress)
        except Exception as error:
            yield number, error


def _result(outcome: Run | Exception) -> dict[str, Any]:
    if isinstance(outcome, Exception):
        error = f"{type(outcome).__name__}: {outcome}"
        return {
            "accuracy": float("nan"),
            "status": "failed",
            "caveat": None,
            "error": error,
            "path": None,
        }
    # Where a method had nothing to act on, its numbers would pass for a result of that method.
    metrics = dict.fromkeys(outcome.metrics, float("nan")) if outcome.caveat else outcome.metrics
    status = "reused" if outcome.reused else "trained"
    return metrics | {
        "status": status,
        "caveat": outcome.caveat,
        "error": None,
        "path": str(outcome.path),
    }
