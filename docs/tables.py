"""Writes the manual's measured tables from results/. Run it with `make tables`.

Each stands between a line `<!-- table NAME -->` and a line `<!-- end -->`.
"""

import re
import textwrap
import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path

import pandas as pd

from fedlib.experiments.report import style
from fedlib.experiments.report.export import markdown
from fedlib.experiments.studies.comparison import compare
from fedlib.experiments.studies.result_files import load_results
from fedlib.experiments.studies.study import Claim
from fedlib.experiments.studies.table import Table, mean_and_spread
from fedlib.experiments.studies.verdicts import ENOUGH_SEEDS, judge, leads

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
BLOCK = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.S)
# The data sets by their headings, each with its studies from the smallest to the largest
SHORTCUTS = {
    "Digits": ["colored-mnist"],
    "Corruptions": ["corrupted-cifar10", "corrupted-full"],
    "Collages": ["collage-cifar10", "collage-full"],
}
SKEW = {
    "Blood cells": ["blood-cells-short", "blood-cells"],
    "Fashion-MNIST": ["fashion-mnist-short", "fashion-mnist", "fashion-mnist-long"],
    "CIFAR-10": ["own-tower", "cifar10-short", "cifar10-long"],
}
METHODS = ("FedAvg", "FedBEAL", "Shortcut swap")


@cache
def tables() -> dict[str, Table]:
    return {table.subject: table for table in compare(load_results())}


def captioned(table: Table, cells: pd.DataFrame) -> str:
    return f"{textwrap.fill(table.caption(), 110)}\n\n{markdown(cells.reset_index())}"


def poster() -> pd.DataFrame:
    """The published scores and our means, in per cent, on the largest study of each data set."""
    columns = {}
    for name, studies in SHORTCUTS.items():
        table = tables()[studies[-1]]
        for column in table.columns:
            theirs = {f"{m}, published": float(table.published[m, column]) for m in METHODS[:2]}
            ours = {f"{m}, ours": 100 * table.scores(m, column).mean() for m in METHODS}
            columns[f"{name}, {column}"] = theirs | ours
    return pd.DataFrame(columns).rename_axis("Method")


def claims(data_sets: dict[str, list[str]]) -> str:
    """A line a claim, with the verdict of each data set's largest study that has enough seeds."""
    lines: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name, studies in data_sets.items():
        for table in (tables()[study] for study in studies if study in tables()):
            for claim in table.study.claims:
                seeds = min((lead.seeds for lead in leads(table, claim)), default=0)
                if table.preset in claim.presets and seeds >= ENOUGH_SEEDS:
                    found = judge(table, claim)
                    weakest = re.search(r"Weakest: (.*?) over", found["evidence"])[1]
                    lines[claim.source, claim.text][name] = f"{found['verdict']} ({weakest})"
    order = sorted(lines, key=lambda line: line[0] == "This course")
    frame = pd.DataFrame([{"Source": s, "Claim": text} | lines[s, text] for s, text in order])
    return markdown(frame.fillna(""), text_columns=len(frame.columns))


def headline() -> str:
    rows = pd.read_csv(ROOT / "results" / "fedbeal_seeds.csv")
    short = rows.groupby(rows["method"].map(style.label), sort=False)["accuracy"]
    full = tables()["colored-mnist"].text()
    lines = {
        "As in `make run`": short.agg(lambda own: f"{mean_and_spread(own)} ({len(own)})"),
        "Full size": full["β = 0.999"],
        "Published": full["β = 0.999, published"],
    }
    frame = pd.DataFrame(lines).loc[list(short.groups)].T.rename_axis("Size")
    return markdown(frame.reset_index()).replace("\\`", "`")


def gains(table: Table) -> pd.DataFrame:
    """Each row's lead over the first, which is FedAvg, with its 95% interval."""
    frame = pd.DataFrame("", table.rows[1:], table.columns)
    for row in frame.index:
        claim = Claim(text=row, better=row, than=table.rows[:1], columns=table.columns)
        for lead in leads(table, claim):
            frame.loc[row, lead.column] = f"{lead.mean:+z.1f} ± {lead.error:.1f}"
    return frame.rename_axis("Points over FedAvg")


def both_rounds(table: Table) -> str:
    """The round that validation chose, beside the last one."""
    chosen, last = (table.text(metric) for metric in ("accuracy", "last_round_accuracy"))
    frame = pd.concat([chosen, last.add_suffix(", last round")], axis=1).sort_index(axis=1)
    return captioned(table, frame)


@cache
def blocks() -> dict[str, str]:
    found = {table.name: captioned(table, table.text()) for table in tables().values()}
    for study in ("fashion-mnist-short", "cifar10-short"):
        found[f"{study}-gains"] = markdown(gains(tables()[study]).reset_index())
    cells = tables()["blood-cells-short"]
    last = cells.text("last_round_accuracy").loc[["FedAvg", "FedCB", "FedAvg + refitted head"]]
    found["last_rounds"] = markdown(last.set_axis(["At the last round"], axis=1).reset_index())
    found["long_cells"] = both_rounds(tables()["blood-cells"])
    long = [
        gains(tables()[studies[-1]]).add_prefix(f"{name}, ")
        for name, studies in SKEW.items()
        if studies[-1].endswith("long")
    ]
    found["long_gains"] = markdown(pd.concat(long, axis=1).reset_index())
    found |= {"shortcut_claims": claims(SHORTCUTS), "skew_claims": claims(SKEW)}
    found |= {
        "headline": headline(),
        "poster": markdown(poster().map("{:.1f}".format).reset_index()),
    }
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    address = project["urls"]["Repository"]
    found["clone"] = f"```sh\ngit clone {address} && cd {address.rpartition('/')[2]}\n```"
    found["colab"] = (
        "```text\n!pip install uv && uv venv --python 3.15 env\n"
        f"!uv pip install --python env git+{address}\n```"
    )
    for path in (*ROOT.glob("results/speed_*.csv"), *ROOT.glob("results/false_alarms.csv")):
        table = markdown(pd.read_csv(path, dtype=str, keep_default_na=False))
        found[path.stem] = table.replace("\\`", "`")  # these files mark their code themselves
    return found


def rewritten(page: str) -> str:
    return BLOCK.sub(lambda found: f"{found[1]}\n{blocks()[found[2]]}\n\n{found[3]}", page)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page.read_text(encoding="utf-8")), encoding="utf-8")
