"""Results: runs cut down to a row each, small enough to ship. docs/reference.md has the format."""

import csv
import io
import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import Field, field_validator

from data_prep.errors import Checked, InputError, checked
from data_prep.files import write_whole
from data_prep.readers.tables import read_table
from fedlib.assets import shipped
from fedlib.experiments.presets import Values
from fedlib.experiments.store import RECORD, Run, load_run

FORMAT = 1
RUNS, TRIALS = shipped("results") / "runs.csv", shipped("results") / "trials.csv"
MACHINE = ("device", "precision", "workers")  # how a run is computed, and not what it is
SIZE = ("clients", "model", "rounds", "local_epochs", "select")  # what a caption tells


class Result(Checked):
    """Scores are fractions. All but `val_accuracy` are of the test set, and a trial has none."""

    format: int = Field(FORMAT, le=FORMAT)
    dataset: str
    method: str
    preset: Literal["smoke", "tutorial", "cpu", "paper"]
    seed: int
    accuracy: float | None = Field(None, ge=0, le=1)
    macro_f1: float | None = None
    aligned_accuracy: float | None = None
    conflicting_accuracy: float | None = None
    worst_group_accuracy: float | None = None
    val_accuracy: float | None = Field(None, ge=0, le=1)
    selected_round: int | None = None
    caveat: str | None = None  # begins with what a table prints, such as "N/A:"
    seconds: float | None = None
    finished: str
    commit: str | None = None
    hardware: str
    torch: str
    data_copy: str
    train_images: int
    test_images: int
    settings: Values
    curve: list[float] = Field([])  # accuracy by round, on validation data if there is any

    @field_validator("settings", mode="before")
    @classmethod
    def _read_json(cls, value: Any) -> Any:
        settings = json.loads(value) if isinstance(value, str) else value
        if not isinstance(settings, dict) or not all(name in settings for name in SIZE):
            raise ValueError(f"Expected a JSON object with {', '.join(SIZE)} and the rest")
        return settings

    @property
    def deciding(self) -> Values:
        return deciding(self.settings)

    @property
    def identity(self) -> str:
        """The same for two measurements of one thing."""
        named = (self.dataset, self.method, self.preset, self.data_copy)
        return json.dumps([*named, self.deciding], sort_keys=True)


METRICS = [name for name in Result.model_fields if name.endswith(("accuracy", "f1"))]


def deciding(settings: Values) -> Values:
    return {name: value for name, value in settings.items() if name not in MACHINE}


def result_of(run: Run) -> Result:
    """A run's row. One that diverged has neither metrics nor a history."""
    values = vars(run) | run.provenance | run.data
    values |= {"seed": run.settings["seed"], "data_copy": run.data["copy"]}
    values |= {"torch": run.provenance["versions"]["torch"]}
    if run.metrics:
        validated = "val_accuracy" in run.history
        curve = run.history["val_accuracy" if validated else "test_accuracy"].round(4).tolist()
        values |= {name: round(value, 5) for name, value in run.metrics.items()}
        values |= {
            "curve": curve,
            "val_accuracy": curve[run.selected_round - 1] if validated else None,
        }
    return checked(Result, values)


def load_results(*sources: str | Path | Run) -> list[Result]:
    """The rows of runs, of folders with runs at any depth, and of result files.

    With no source, the rows that ship with fedlib. Of a run that is there twice, the later counts.
    """
    found = [result for source in sources or [RUNS] for result in _results_in(source)]
    if not found:
        raise InputError(f"There is no row in {', '.join(map(str, sources))}.")
    latest: dict[str, Result] = {}
    for result in sorted(found, key=lambda result: result.finished):
        if (earlier := latest.get(result.identity, result)).accuracy != result.accuracy:
            warnings.warn(
                f"{result.method} on {result.dataset}, seed {result.seed}, was trained twice with "
                f"different scores. The run of {earlier.finished} is left out for the later one.",
                stacklevel=2,
            )
        latest[result.identity] = result
    return list(latest.values())


def _results_in(source: str | Path | Run) -> list[Result]:
    if isinstance(source, Run):
        return [result_of(source)]
    path = Path(source).expanduser()
    if path.is_dir():
        found = [result_of(load_run(record.parent)) for record in sorted(path.rglob(RECORD))]
        if not found:
            raise InputError(f"{path} holds no finished run. Name a result file by its own path.")
        return found
    required = [name for name, field in Result.model_fields.items() if field.is_required()]
    found = []
    for line, row in read_table(path, required, list(Result.model_fields)):
        try:
            found.append(checked(Result, {name: text for name, text in row.items() if text}))
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return found


def add_results(path: Path, results: Iterable[Result]) -> None:
    """Put rows into a result file, each in the place of an earlier measurement of the same."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        rows = {r.identity: r for r in (*(_results_in(path) if path.exists() else ()), *results)}
        writer = csv.DictWriter(
            text := io.StringIO(), list(Result.model_fields), lineterminator="\n"
        )
        writer.writeheader()
        for row in rows.values():
            lists = {"settings": json.dumps(row.settings), "curve": ",".join(map(str, row.curve))}
            writer.writerow(row.model_dump() | lists)
        write_whole(path, text.getvalue().encode())
