"""A grid of runs."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep.holdout import sites_meant
from fedlib.federation.devices import find_device
from fedlib.runs.plan import Plan, make_plan, warn_of_unused
from fedlib.runs.run import execute
from fedlib.runs.store import Run
from fedlib_support.errors import InputError

LISTS = {"tiles"}  # settings whose single value is a list

Outcomes = Iterator[tuple[int, Run | Exception]]  # each with the number of its plan
Executor = Callable[[list[Plan]], Outcomes]


def run_grid(
    datasets: list[Any],
    methods: list[Any],
    preset: str,
    axes: dict[str, list[Any]],
    executor: Executor,
    progress: bool = True,
) -> pd.DataFrame:
    for name, values in ({"datasets": datasets, "methods": methods} | axes).items():
        if not values:
            raise InputError(f"The sweep has no value for {name}.")
    # A method meets an axis that it does not read only once.
    distinct: dict[object, Plan] = {}
    for dataset, values_, method in product(datasets, product(*axes.values()), methods):
        given = dict(zip(axes, values_, strict=True))
        plan = make_plan(dataset, method, preset, given, remote=True, beside=methods)
        for site in sites_meant(plan.data):
            plan = replace(plan, data=plan.data.model_copy(update={"holdout_site": site}))
            distinct.setdefault(
                (plan.dataset, plan.method, plan.network, repr(plan.settings)), plan
            )
    plans = list(distinct.values())
    warn_of_unused(axes, plans)

    rows = {}
    for number, outcome in executor(plans):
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


def here(plans: list[Plan], out: str | Path, progress: bool) -> Outcomes:
    """The executor that trains on this machine, one run after another."""
    for plan in plans:
        find_device(plan.train.device)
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
