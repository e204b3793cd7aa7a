"""Sorting results into tables: by the cells that they name, or else by how they differ."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from data_prep import DataSettings
from fedlib.assets import shipped
from fedlib.experiments.runs.presets import DATASETS, PRESETS, Values
from fedlib.experiments.studies.naming import AXES, column_of, differences, short, spelt
from fedlib.experiments.studies.results import Result
from fedlib.experiments.studies.study import BUILT_IN, Study, built_in
from fedlib.experiments.studies.table import Table
from fedlib.federation.settings import TrainSettings
from fedlib.methods import METHODS, label

# What methods must have in common for their scores to be compared.
SHARED = {*DataSettings.model_fields, "model", "rounds", "local_epochs", "participation", "select"}
SHARED |= {"pretrained", "freeze_backbone", "normalise", "augment", "model_code", "input_size"}


def compare(results: Iterable[Result], planned: str | None = None) -> list[Table]:
    """The tables of `results`, each of which is in exactly one. Those of studies come first.

    With `planned`, a built-in study that has no result gets an empty table at that preset.
    """
    results, by_study = list(results), defaultdict(list)
    for result in (result for result in results if result.study):
        by_study[result.study, result.declaration is None].append(result)
    tables = [table for own in by_study.values() for table in _study_tables(own)]
    for name in BUILT_IN if planned else ():
        if (name, True) not in by_study:
            tables.append(_empty(name, built_in()[name], str(planned)))
    order = {name: number for number, name in enumerate(BUILT_IN)}
    tables.sort(key=lambda t: (order.get(t.subject, 99), t.subject, PRESETS.index(t.preset)))
    return tables + _loose_tables([result for result in results if not result.study])


def _study_tables(results: list[Result]) -> list[Table]:
    """One for each preset, and more where the data or a preset changed between the runs."""
    name, declarations = results[0].study, [r.declaration for r in results if r.declaration]
    study = max(declarations, key=lambda s: s.edited) if declarations else built_in().get(name)
    tables: list[tuple[Table, dict[tuple[str, ...], Any]]] = []
    for result in sorted(results, key=lambda result: result.finished, reverse=True):
        facts, clashes = _facts(result, study), dict[str, Any]()
        for table, known in tables:
            if table.preset == result.preset:
                own = {
                    key[-1]: value for key, value in facts.items() if known.get(key, value) != value
                }
                clashes |= own
                if not own:
                    break
        else:
            tables.append((_empty(name, study, result.preset, spelt(clashes)), {}))
            table, known = tables[-1]
        table.add(result.row, result.column, result)
        known |= facts
    return [table for table, _ in tables]


def _facts(result: Result, study: Study | None) -> dict[tuple[str, ...], Any]:
    """What a result must agree on with the others of its table. A key says with which others."""
    settings = result.deciding | {"method": result.method, "settings": len(result.deciding)}
    del settings["seed"]
    declared = study and study.rows.get(result.row)
    by_row = set(declared.settings) if declared else SHARED
    by_column = {name for own in study.columns.values() for name in own} if study else SHARED
    by_row, by_column = (
        own | {"model_code"} if "model" in own else own for own in (by_row, by_column)
    )
    facts = {}
    for name, value in settings.items():
        row = result.row if name in by_row or name not in SHARED else ""
        column = result.column if name in by_column or name not in SHARED else ""
        facts[row, column, name] = value
    asked_for = str([settings.get(name) for name in ("source", "image_size", "tiles")])
    return facts | {(asked_for, "data"): result.data}


def _empty(name: str, study: Study | None, preset: str, variant: str = "") -> Table:
    table = Table(name, preset, variant, study)
    if study:
        table.methods = {name: row.method for name, row in study.rows.items()}
        table.columns = list(study.columns)
        plain = {name: row.method for name, row in study.rows.items() if not row.settings}
        for column, settings in study.columns.items():
            _add_published(table, study.dataset, plain, column, study.settings | settings)
    return table


def _loose_tables(results: list[Result]) -> list[Table]:
    """Runs share a table if they share their data and the `SHARED` settings."""
    groups = defaultdict(list)
    for result in results:
        shared = {n: v for n, v in result.deciding.items() if n in SHARED - {*AXES, "seed"}}
        variant = json.dumps(shared | {"data": result.data}, sort_keys=True)
        groups[short(result.dataset), result.preset, variant].append(result)
    tables, order = [], {name: number for number, name in enumerate(DATASETS)}
    for key in sorted(groups, key=lambda key: (order.get(key[0], 99), key)):
        siblings = [other for other in groups if other[:2] == key[:2]]
        own = differences([json.loads(other[2]) for other in siblings])[siblings.index(key)]
        tables.append(_loose_table(Table(*key[:2], spelt(own)), groups[key]))
    return tables


def _loose_table(table: Table, results: list[Result]) -> Table:
    order = {method: number for number, method in enumerate(METHODS)}
    named = list(zip(row_names(results), results, strict=True))
    for row, result in sorted(named, key=lambda pair: (order.get(pair[1].method, 99), pair[0])):
        table.add(row, column_of(result.settings), result)
    table.columns.sort()
    methods = list(table.methods.values())
    plain = {row: method for row, method in table.methods.items() if methods.count(method) == 1}
    for (_, column), (first, *_) in table.cells.items():
        _add_published(table, first.dataset, plain, column, first.settings)
    return table


def row_names(results: list[Result], in_table: bool = True) -> list[str]:
    """Each run's method, with the settings that differ among that method's runs.

    In a `Table`, the columns show the `AXES`, and a row also names how it trains unlike the rest.
    """
    hidden = {"seed", *(AXES if in_table else ())}
    own = [{n: v for n, v in r.deciding.items() if n not in hidden} for r in results]
    own = own if in_table else [s | {"data": r.data} for s, r in zip(own, results, strict=True)]
    general = TrainSettings.model_fields if in_table else {}
    named = differences([{n: v for n, v in s.items() if n in general} for s in own])
    for method in {result.method for result in results}:
        numbers = [n for n, result in enumerate(results) if result.method == method]
        for number, found in zip(numbers, differences([own[n] for n in numbers]), strict=True):
            named[number] |= found
    return [
        f"{label(result.method)} ({spelt(settings)})" if settings else label(result.method)
        for result, settings in zip(results, named, strict=True)
    ]


def _add_published(
    table: Table, dataset: str, methods: dict[str, str], column: str, settings: Values
) -> None:
    """The papers' numbers for these rows, if the column is of the papers' task."""
    ours = {name: str(value or "") for name, value in ({"bias_ratio": None} | settings).items()}
    for line in published():
        task = line.keys() & ours.keys()
        if line["dataset"] == dataset and all(line[name] == ours[name] for name in task):
            for row in (row for row, method in methods.items() if method == line["method"]):
                table.published[row, column] = line["accuracy_per_cent"]
                table.published_in = line["published_in"]


@cache
def published() -> list[dict[str, str]]:
    """The papers' numbers, as text, each with the settings that make its task."""
    with (shipped("results") / "published.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
