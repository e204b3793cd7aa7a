"""Making the shipped rows again, or the same studies at another size."""

import sys
from collections.abc import Iterator
from pathlib import Path

from data_prep.errors import InputError, unknown
from data_prep.sources import load_source
from fedlib.experiments.plan import Plan, make_plan
from fedlib.experiments.presets import Values
from fedlib.experiments.provenance import provenance
from fedlib.experiments.results import (
    METRICS,
    RUNS,
    TRIALS,
    Result,
    add_results,
    deciding,
    load_results,
    result_of,
)
from fedlib.experiments.run import complete, prepare
from fedlib.experiments.store import Run
from fedlib.experiments.studies import STUDIES, column_of, study_names, study_plans
from fedlib.federation.rounds import DivergedError

TUNING = "tuning"  # not a grid: the trials that ship, run again with their own settings


def reproduce(
    names: list[str], preset: str, out: Path, results: Path, settings: Values, missing: bool = False
) -> list[str]:
    """Train the studies' runs in `out`, and keep a row of each in the folder `results`.

    With `missing`, a run is skipped if it has a row there on this copy of the data, whatever code
    made it. The runs on data that has not been imported are skipped too, and the reasons returned.
    """
    names = names or study_names(preset) + [TUNING] * (preset == "cpu")
    jobs = [job for name in names for job in _jobs(name, preset, settings)]
    copies, absent = _find_sources([plan for plan, _ in jobs])
    for reason in absent:
        print(f"Skipping the runs that need it: {reason}", file=sys.stderr)
    shipped = load_results() + load_results(TRIALS)
    files = {False: results / RUNS.name, True: results / TRIALS.name}
    kept = [row for f in files.values() if missing and f.exists() for row in load_results(f)]
    for number, (plan, trial) in enumerate(jobs, 1):
        if not _sources(plan) <= copies.keys():
            continue
        if any(row.data_copy.startswith(copies[plan.data.source]) for row in _rows_of(plan, kept)):
            continue
        print(f"[{number}/{len(jobs)}] {plan.dataset}, {column_of(plan.settings)}", file=sys.stderr)
        result = measure(plan, out, trial)
        add_results(files[trial], [result])
        before = [f"shipped ({row.data_copy}): {_score(row)}" for row in _rows_of(plan, shipped)]
        print(f"  {'; '.join([_score(result), *before])}", file=sys.stderr)
    return absent


def measure(plan: Plan, out: Path, trial: bool = False) -> Result:
    """A run's row. That it diverged is a result too. A trial's row says nothing of the test set."""
    job = prepare(plan)
    try:
        run = complete(job, out, progress=True)
    except DivergedError as error:
        named = (plan.dataset, plan.method_name, plan.preset, plan.settings)
        why = f"diverged: {error}"
        run = Run(out / job.name, *named, {}, 0, why, job.data.describe(), provenance(plan.device))
    hidden = [name for name in METRICS if trial and name != "val_accuracy"]
    return result_of(run).model_copy(update=dict.fromkeys(hidden))


def _jobs(name: str, preset: str, settings: Values) -> Iterator[tuple[Plan, bool]]:
    """A study's plans, and whether each is a trial."""
    if name == TUNING:
        for trial in load_results(TRIALS):
            plan = make_plan(trial.dataset, trial.method, trial.preset, trial.deciding | settings)
            yield plan, True
    elif name in STUDIES:
        yield from ((plan, False) for plan in study_plans(name, preset, settings))
    else:
        raise unknown("study", name, [*STUDIES, TUNING])


def _sources(plan: Plan) -> set[str]:
    return {plan.data.source, *plan.settings.get("tiles", [])}


def _find_sources(plans: list[Plan]) -> tuple[dict[str, str], list[str]]:
    """Each source's copy, and why the others are absent: at the start, and not hours later."""
    copies, absent = {}, []
    for source in sorted({source for plan in plans for source in _sources(plan)}):
        try:
            copies[source] = load_source(source, lazy=True).copy
        except InputError as error:
            absent.append(str(error))
    return copies, absent


def _rows_of(plan: Plan, results: list[Result]) -> list[Result]:
    """The rows with this plan's settings, on any copy of the data."""
    wanted = (plan.dataset, plan.method_name, plan.preset, deciding(plan.settings))
    return [r for r in results if (r.dataset, r.method, r.preset, r.deciding) == wanted]


def _score(result: Result) -> str:
    if result.accuracy is not None:
        return f"test accuracy {result.accuracy:.2%}"
    return result.caveat or f"validation accuracy {result.val_accuracy:.2%}"
