"""Any results as tables: a row a method, a column a degree of bias, beside the published numbers.

Runs share a table only if they share their data, classifier and rounds. A run that departs from
its preset in another setting gets a row of its own, which names the setting.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import pandas as pd

from data_prep import DataSettings
from fedlib.assets import shipped
from fedlib.experiments.plan import setting_groups
from fedlib.experiments.presets import DATASETS, Values, preset_values
from fedlib.experiments.results import Result, deciding
from fedlib.experiments.studies import AXES, column_of, study_names, study_plans
from fedlib.methods import METHODS
from fedlib.report import style
from fedlib.report.tables import mean_and_spread

NOT_RUN = "not run"
SHARED = {*DataSettings.model_fields, "model", "rounds", "local_epochs", "participation", "select"}

Changes = tuple[tuple[str, str], ...]  # settings that differ from the preset's, with their values


class Key(NamedTuple):
    dataset: str
    preset: str
    changes: Changes = ()


class Row(NamedTuple):
    method: str
    changes: Changes = ()

    def __str__(self) -> str:
        return style.label(self.method) + (f" ({spelt(self.changes)})" if self.changes else "")


def as_changes(values: Values) -> Changes:
    return tuple(sorted((name, str(value)) for name, value in values.items()))


def spelt(changes: Changes) -> str:
    return ", ".join(f"{name}={value}" for name, value in changes)


def place(dataset: str, method: str, preset: str, settings: Values) -> tuple[Key, Row, str]:
    """The table, the row and the column that a run belongs in."""
    # A method of the user's may inherit any built-in one's settings. A method's own count last.
    groups = setting_groups([method] if method in METHODS else [])[::-1]
    usual = {name: info.default for group in groups for name, info in group.model_fields.items()}
    usual |= preset_values(dataset, method, preset, settings.get("alpha"))
    changed = {
        name: value
        for name, value in deciding(settings).items()
        if name not in (*AXES, "seed") and (name not in usual or value != usual[name])
    }
    shared = as_changes({name: value for name, value in changed.items() if name in SHARED})
    own = as_changes({name: value for name, value in changed.items() if name not in SHARED})
    return Key(dataset, preset, shared), Row(method, own), column_of(settings)


@cache
def published() -> pd.DataFrame:
    """The papers' numbers. They stay text, as they were printed."""
    return pd.read_csv(shipped("results") / "published.csv", dtype=str, keep_default_na=False)


@dataclass
class Table:
    key: Key
    cells: dict[tuple[Row, str], list[Result]] = field(default_factory=dict)  # empty: not run

    @property
    def results(self) -> list[Result]:
        return [result for cell in self.cells.values() for result in cell]

    @property
    def rows(self) -> list[Row]:
        order = {method: number for number, method in enumerate(METHODS)}
        return sorted({row for row, _ in self.cells}, key=lambda r: (order.get(r.method, 99), r))

    @property
    def columns(self) -> list[str]:
        return sorted({column for _, column in self.cells})

    @property
    def title(self) -> str:
        dataset, preset, changes = self.key
        return f"{dataset} at the {preset} preset" + (f", {spelt(changes)}" if changes else "")

    @property
    def name(self) -> str:
        """Fit for a file."""
        words = (self.key.dataset[-60:], self.key.preset, spelt(self.key.changes)[:120])
        return re.sub(r"[^\w.+]+", "-", " ".join(words)).strip("-.")

    @property
    def scale(self) -> str:
        """The size of the runs, in words."""
        first = self.results[0]
        s, epochs = first.settings, first.settings["local_epochs"]
        return (
            f"{first.train_images:,} images ({first.data_copy}), {s['clients']} clients, "
            f"{s['model']}, {s['rounds']} rounds of {epochs} epoch{'s' * (epochs > 1)}"
        )

    def scores(self, row: Row, column: str, metric: str = "accuracy") -> pd.Series:
        """A cell's fractions by seed. A run with a caveat has none."""
        valid = (result for result in self.cells.get((row, column), []) if not result.caveat)
        return pd.Series({r.seed: getattr(r, metric) for r in valid}, dtype=float).dropna()

    def as_published(self) -> pd.DataFrame:
        """The published accuracies, by row and column, if the table is of the papers' task."""
        ours = published().query("dataset == @self.key.dataset")
        other_task = dict(self.key.changes).keys() & {"source", "recipe"}
        rows = [Row(method) for method in ours["method"]]
        columns = [column_of({"bias_ratio": beta}) for beta in ours["bias_ratio"]]
        ours = ours.assign(row=rows, column=columns)
        return ours[ours["column"].isin([] if other_task else self.columns)]

    def caption(self, metric: str = "accuracy") -> str:
        text = f"{self.title}: not run."
        if self.results:
            first, what = self.results[0], metric.replace("_", " ").removeprefix("val ")
            where = f"{first.test_images:,} test" if metric != "val_accuracy" else "validation"
            last = first.settings["select"] == "last"
            text = (
                f"{self.title}: {self.scale}. The {what} in per cent on {where} images, at the "
                f"{'last round' if last else 'round chosen on validation data'}: "
                "mean ± s.d. (number of seeds)."
            )
        if metric == "accuracy" and len(sources := self.as_published()["published_in"].unique()):
            text += f" Published: {'; '.join(sources)}, on the authors' own data and at their size."
        return text

    def text(self, metric: str = "accuracy") -> pd.DataFrame:
        """The table as it is printed."""
        theirs = {
            (line.row, line.column): line.accuracy_per_cent
            for line in self.as_published().itertuples()
            if metric == "accuracy"
        }
        printed: dict[str, list[str]] = {}
        for column in self.columns:
            printed[column] = [self._cell(row, column, metric) for row in self.rows]
            if any(place[1] == column for place in theirs):
                printed[f"{column}, published"] = [theirs.get((r, column), "") for r in self.rows]
        return pd.DataFrame(printed, pd.Index(map(str, self.rows), name="Method"))

    def _cell(self, row: Row, column: str, metric: str) -> str:
        scores, runs = self.scores(row, column, metric), self.cells.get((row, column), [])
        caveats = [run.caveat.partition(":")[0] for run in runs if run.caveat]
        if len(scores):
            lost = f"; {len(caveats)} more {caveats[0]}" if caveats else ""
            return f"{mean_and_spread(scores.tolist(), 2)} ({len(scores)}{lost})"
        if runs:
            return caveats[0] if caveats else "not measured"
        lenet = any(result.settings["model"] == "lenet" for result in self.results)
        return "N/A" if lenet and row.method == "fedbn" else NOT_RUN  # it has no BatchNorm


def compare(results: Iterable[Result], planned: str | None = None) -> list[Table]:
    """The tables of `results`, and those that the studies plan at the preset `planned`.

    Each also has the cells that a study plans for it, whether or not they were run.
    """
    tables: dict[tuple[Key, str], Table] = {}
    for result in sorted(results, key=lambda result: result.seed):
        key, row, column = place(result.dataset, result.method, result.preset, result.settings)
        table = tables.setdefault((key, result.data_copy), Table(key))
        table.cells.setdefault((row, column), []).append(result)
    found = list(tables.values())
    if planned:
        found += [Table(key) for key in _planned(planned) if key not in {t.key for t in found}]
    for table in found:
        for cell in _planned(table.key.preset).get(table.key, []):
            table.cells.setdefault(cell, [])
        if table.key in _planned(table.key.preset):
            for line in table.as_published().itertuples():
                table.cells.setdefault((line.row, line.column), [])
    order = {dataset: number for number, dataset in enumerate(DATASETS)}
    return sorted(found, key=lambda table: (order.get(table.key.dataset, 99), table.key))


@cache
def _planned(preset: str) -> dict[Key, list[tuple[Row, str]]]:
    cells = defaultdict(list)
    for plan in (plan for name in study_names(preset) for plan in study_plans(name, preset)):
        key, row, column = place(plan.dataset, plan.method_name, plan.preset, plan.settings)
        cells[key].append((row, column))
    return dict(cells)
