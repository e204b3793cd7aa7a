"""A report on disk: tables as Markdown, CSV and LaTeX, the verdicts, and figures."""

import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from tabulate import tabulate

from fedlib.report import charts
from fedlib.studies.results import METRICS
from fedlib.studies.table import Table
from fedlib.studies.verdicts import scorecard
from fedlib_support.errors import InputError, unknown

TEX = {"±": r"$\pm$", "β": r"$\beta$", "α": r"$\alpha$", "\\": r"\textbackslash{}"}
TEX |= {sign: rf"\{sign}" for sign in "&%$#_{}"} | {sign: rf"\{sign}{{}}" for sign in "~^"}


def markdown(frame: pd.DataFrame, text_columns: int = 1) -> str:
    """The columns after the first `text_columns` hold numbers, and stand to the right."""
    if frame.empty:
        return ""
    sides = ["left" if n < text_columns else "right" for n in range(frame.shape[1])]
    cells = frame.astype(str).replace(r"\|", r"\|", regex=True).to_numpy().tolist()
    padded = tabulate(cells, list(frame), "pipe", disable_numparse=True, colalign=sides)
    return re.sub("-{4,}", "---", re.sub(" {2,}", " ", padded))


def latex(frame: pd.DataFrame, caption: str) -> str:
    """A table for a document that uses booktabs and graphicx. It shrinks to fit the line."""

    def escaped(text: str) -> str:
        return "".join(TEX.get(sign, sign) for sign in text)

    head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in (frame, *frame.to_numpy()))
    lines = [
        *(r"\begin{table}", r"\centering", rf"\caption{{{escaped(caption)}}}"),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (frame.shape[1] - 1)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        *(r"\end{tabular}}", r"\end{table}"),
    ]
    return "\n".join(lines) + "\n"


def numbers(table: Table, metric: str) -> pd.DataFrame:
    """A line a cell, for a spreadsheet. In per cent."""
    printed, lines = table.text(metric), []
    for column in table.columns:
        for row in table.rows:
            scores = 100 * table.scores(row, column, metric)
            lines.append({
                "method": row, "condition": column, "seeds": len(scores),
                f"{metric}_mean": scores.mean(), f"{metric}_sd": scores.std(),
                "note": "" if len(scores) else printed[column][row],
                "published_accuracy": printed.get(f"{column}, published", {}).get(row, ""),
                "diverged": table.diverged(row, column),
            })  # fmt: skip
    return pd.DataFrame(lines).round(3)


def write_report(tables: Sequence[Table], out: Path, metric: str = "accuracy") -> str:
    """Fill the folder `out`. Returns the text of its `report.md`, without the figures."""
    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    if out.is_file():
        raise InputError(f"{out} is a file. Name a folder for the report.")
    out.mkdir(parents=True, exist_ok=True)
    parts = []
    for number, table in enumerate(tables, 1):
        name, frame = f"{number:02}-{table.name}", table.text(metric).reset_index()
        parts += [f"## {table.title}", table.caption(metric), markdown(frame)]
        numbers(table, metric).to_csv(out / f"{name}.csv", index=False)
        (out / f"{name}.tex").write_text(latex(frame, table.caption(metric)), encoding="utf-8")
        if any(result.curve for result in table.results):
            figures = {"scores": charts.dots(table, metric), "curves": charts.curves(table)}
            for kind, figure in figures.items():
                figure.savefig(out / f"{name}-{kind}.png", dpi=130)
                plt.close(figure)
                parts.append(f"![{kind}]({name}-{kind}.png)")
    claims = scorecard(tables)
    claims.to_csv(out / "claims.csv", index=False)
    if len(claims):
        parts += ["## Claims", markdown(claims, len(claims.columns))]
    (out / "report.md").write_text("\n\n".join(["# Report", *parts]) + "\n", encoding="utf-8")
    return "\n\n".join(part for part in parts if not part.startswith("!["))
