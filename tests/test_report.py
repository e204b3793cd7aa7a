"""Result rows, the tables made of them, and the verdicts."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import smoke
from scipy import stats

import fedlib
from fedlib.experiments.plan import make_plan
from fedlib.experiments.results import Result, add_results, result_of
from fedlib.report import charts, claims
from fedlib.report.comparison import compare
from fedlib.report.export import latex, markdown

FIXTURES = Path(__file__).parent / "fixtures"


def made_up(method, *per_cent, dataset="colored-mnist", preset="cpu", beta=0.99, **settings):
    """A row for each accuracy, on the seeds 0, 1, ..."""
    settings = make_plan(dataset, method, preset, {"bias_ratio": beta} | settings).settings
    facts = {"finished": "2026-01-01", "hardware": "abacus", "torch": "2", "data_copy": "made up"}
    return [
        Result(
            **{"dataset": dataset, "method": method, "preset": preset, "seed": seed} | facts,
            **{"train_images": 9, "test_images": 9, "accuracy": score / 100, "curve": [0.1, 0.2]},
            settings=settings | {"seed": seed},
        )
        for seed, score in enumerate(per_cent)
    ]


def both_betas(method, *per_cent, **settings):
    return [row for b in (0.99, 0.999) for row in made_up(method, *per_cent, beta=b, **settings)]


def verdict(rows, text="FedBEAL beats FedAvg", dataset="colored-mnist"):
    card = claims.scorecard(compare(rows)).set_index(["claim", "data"])
    return card.loc[text, dataset]


def test_a_cell_has_the_mean_the_spread_and_the_seeds_beside_the_published_number():
    (table,) = compare(made_up("fedavg", 90, 92, 97) + made_up("moon", 50))
    text = table.text()
    assert text.loc["FedAvg"].tolist() == ["93.00 ± 3.61 (3)", "93.90", "not run", "72.67"]
    assert text.loc["MOON", "β = 0.99"] == "50.00 (1)"
    assert text.loc["FedBN"].tolist() == ["N/A"] * 4
    assert text.loc["mixup", "β = 0.99, published"] == ""
    assert "made up" in table.caption() and "Published: FedBEAL's poster" in table.caption()


def test_runs_of_another_size_task_or_copy_never_share_a_table():
    copy = made_up("fedavg", 40)[0].model_copy(update={"data_copy": "JPEG copy"})
    rows = made_up("fedavg", 10) + made_up("fedavg", 20, rounds=7) + [copy]
    tables = compare(rows + made_up("fedavg", 30, recipe="collage"))
    assert [len(table.results) for table in tables] == [1, 1, 1, 1]
    other_task = next(table for table in tables if "collage" in table.title)
    assert list(other_task.text()) == ["β = 0.99"]


def test_a_changed_setting_has_its_own_row_and_no_published_number():
    (table,) = compare(made_up("fedbeal", 90, workers=1) + made_up("fedbeal", 70, lr=0.5))
    assert table.text().loc["FedBEAL"].tolist()[:2] == ["90.00 (1)", "98.58"]
    assert table.text().loc["FedBEAL (lr=0.5)"].tolist()[:2] == ["70.00 (1)", ""]


def test_a_leads_interval_is_the_paired_t_tests():
    ours, theirs = [91.0, 84.5, 88.0, 90.0], [80.0, 70.0, 79.0]
    (table,) = compare(made_up("fedbeal", *ours) + made_up("fedavg", *theirs) + made_up("lff", 60))
    claim = next(c for c in claims.CLAIMS if c.text == "FedBEAL beats every baseline")
    paired, single = claims.leads(table, claim)
    low, high = stats.ttest_rel(ours[:3], theirs).confidence_interval(0.95)
    assert (paired.mean - paired.error, paired.mean + paired.error) == pytest.approx((low, high))
    assert (single.mean, single.error) == pytest.approx((31, np.sqrt(3) * (high - low) / 2))


@pytest.mark.parametrize(
    ("fedbeal", "expected"),
    [
        (both_betas("fedbeal", 71, 81.2, 90.9), "reproduced"),  # small, but on every seed
        (both_betas("fedbeal", 95, 79, 99), "inconclusive"),  # large, but unsteady
        (both_betas("fedbeal", 99), "inconclusive"),  # no spread to judge by
        (made_up("fedbeal", 80, 90, 99.5), "inconclusive"),  # one β is missing
        (made_up("fedbeal", 60, 70.5, 80), "not reproduced"),
        (both_betas("fedbeal", 80, 90, 99.5, bias_weight=9), "not run"),
        (both_betas("fedbeal", 80, 90, 99.5, preset="tutorial"), "not run"),
    ],
)
def test_verdicts(fedbeal, expected):
    assert verdict(both_betas("fedavg", 70, 80, 90) + fedbeal)["verdict"] == expected


def test_the_largest_preset_decides_and_smoke_never_does():
    def rows(preset, lead):
        ours = both_betas("fedbeal", 50 + lead, 60.1 + lead, 70 + lead, preset=preset)
        return ours + both_betas("fedavg", 50, 60, 70, preset=preset)

    assert verdict(rows("smoke", 9))["verdict"] == "not run"
    found = verdict(rows("tutorial", 9) + rows("paper", -9))
    assert (found["verdict"], found["scale"]) == ("not reproduced", "paper preset")


@pytest.mark.parametrize(("below", "expected"), [(0.5, "reproduced"), (1.5, "not reproduced")])
def test_a_published_figure_is_reached_within_a_point(below, expected):
    near = np.array([-0.1, 0, 0.1]) - below
    rows = made_up("fedbeal", *(98.58 + near)) + made_up("fedbeal", *(91.99 + near), beta=0.999)
    assert verdict(rows, "FedBEAL scores as published")["verdict"] == expected


def test_what_was_not_run_names_its_command():
    small = both_betas("fedbeal", 98, 99, 99.5, dataset="collage-cifar10")
    found = verdict(small, "FedBEAL scores as published", "collage-cifar10")
    assert found.tolist()[1:] == [
        "not run",
        "",
        "`fedlib reproduce collage-cifar10 --preset paper`",
    ]


def test_special_signs_are_escaped():
    frame = pd.DataFrame({"Method": ["a|b_c & d"], "β = 1": ["5% ± 1"]})
    assert markdown(frame).splitlines()[-1] == r"| a\|b_c & d | 5% ± 1 |"
    assert r"a|b\_c \& d & 5\% $\pm$ 1 \\" in latex(frame, "α") and latex(frame, "α").isascii()


def test_the_report_of_a_folder_of_runs(cli):
    class Mine(fedlib.Method):
        class Options(fedlib.Method.Options):
            knob: int = 3

    runs = [smoke(seed=0), smoke(seed=1), smoke("fedbn"), smoke(Mine)]
    result = cli("report", "runs", "--metric", "macro_f1")
    assert result.code == 0, result.err
    mean = 50 * (runs[0].metrics["macro_f1"] + runs[1].metrics["macro_f1"])
    (sheet,) = Path("report").glob("*smoke.csv")
    cells = pd.read_csv(sheet, keep_default_na=False).query("condition == 'β = 0.95'")
    cells = cells.set_index("method")
    assert float(cells["macro_f1_mean"]["FedAvg"]) == pytest.approx(mean, abs=2e-3)
    assert cells["note"][["FedBN", "MOON", "Mine (knob=3)"]].tolist() == ["N/A", "not run", ""]
    printed = re.search(r"\| FedAvg \| ([\d.]+) ±", result.out)[1]
    assert float(printed) == pytest.approx(mean, abs=0.01)
    assert f"FedAvg & {printed}" in sheet.with_suffix(".tex").read_text()
    pictures = re.findall(r"!\[.*\]\((.*)\)", Path("report/report.md").read_text(encoding="utf-8"))
    assert len(pictures) == 2 and all(Path("report", name).stat().st_size for name in pictures)


def test_rows_come_back_as_they_went_in_and_the_later_measurement_counts():
    row = result_of(fedlib.load_run(FIXTURES / "run-format-1"))
    assert len(row.curve) == 6 and row.val_accuracy == row.curve[-1]
    later = row.model_copy(update={"accuracy": 0.5, "finished": "2099"})
    add_results(Path("a.csv"), [row, *made_up("fedavg", 1)])
    add_results(Path("b.csv"), [later])
    assert fedlib.load_results("a.csv") == [*made_up("fedavg", 1), row]
    with pytest.warns(UserWarning, match="trained twice"):
        assert fedlib.load_results("b.csv", "a.csv")[-1] == later
    add_results(Path("a.csv"), [later])
    assert fedlib.load_results("a.csv") == [*made_up("fedavg", 1), later]


def test_a_result_file_of_format_1_opens():
    (row,) = fedlib.load_results(FIXTURES / "results-format-1.csv")
    assert row == result_of(fedlib.load_run(FIXTURES / "run-format-1"))
    assert compare([row])[0].text().loc["FedBEAL", "β = 0.95"] == "11.00 (1)"


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("format", 2),
        ("accuracy", 11),
        ("settings", "{"),
        ("settings", json.dumps({})),
        ("seed", ""),
    ],
)
def test_a_bad_row_is_named(cli, column, value):
    with (FIXTURES / "results-format-1.csv").open() as file:
        (row,) = csv.DictReader(file)
    pd.DataFrame([row | {column: value}]).to_csv("bad.csv", index=False)
    result = cli("report", "bad.csv")
    assert result.code == 2 and "line 2" in result.err and column in result.err


def test_mistakes_get_a_message(cli):
    Path("empty").mkdir()
    Path("header.csv").write_text(",".join(Result.model_fields))
    for arguments, words in {
        ("header.csv",): "no row",
        ("empty",): "no finished run",
        ("absent.csv",): "Cannot read",
        (FIXTURES / "run-format-1", "--metric=acuracy"): "Did you mean 'accuracy'",
    }.items():
        result = cli("report", *arguments)
        assert result.code == 2 and words in result.err


def test_a_chart_marks_no_accuracy_under_zero_or_over_a_hundred():
    (table,) = compare(made_up("fedavg", 2, 99))
    ticks = charts.dots(table).axes[0].get_xticks()
    assert (min(ticks), max(ticks)) == (0, 100)
