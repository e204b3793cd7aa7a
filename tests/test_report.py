"""Result rows, and the tables made of them."""

import csv
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import smoke, write_images
from made_up import changed, declared, loose

import fedlib
from fedlib import compare
from fedlib.experiments.report import charts
from fedlib.experiments.report.export import latex, markdown
from fedlib.experiments.report.tables import accuracy_table
from fedlib.experiments.studies.result_files import add_results
from fedlib.experiments.studies.results import Result, result_of

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_cell_has_the_mean_the_spread_and_the_seeds_beside_the_published_number():
    one = {"columns": ["β = 0.99"]}
    (table,) = compare(declared("FedAvg", 90, 92, 97, **one) + declared("MOON", 50, **one))
    text = table.text()
    assert text.loc["FedAvg"].tolist() == ["93.00 ± 3.61 (3)", "93.90", "not run", "72.67"]
    assert text.loc["MOON", "β = 0.99"] == "50.00 (1)"
    assert text.loc["FedBN"].tolist() == ["N/A"] * 4
    assert text.loc["FedBEAL, no bias term"].tolist() == ["", "", "not run", ""]
    assert text.loc["mixup", "β = 0.99, published"] == ""
    assert "made up" in table.caption() and "Published: FedBEAL's poster" in table.caption()


@pytest.mark.parametrize(
    ("rows", "named"),
    [(["FedAvg"], "FedAvg"), (["FedAvg", "FedProx"], "Each of FedAvg and FedProx")],
)
def test_a_caption_gives_a_hint_once_for_all_rows_that_have_it(rows, named):
    runs = [r for row in rows[::-1] for r in loose(row.lower(), 50, restyling=True)]
    caption = compare(runs)[0].caption()
    assert caption.count("†") == 1 and f"† {named} is told by its restyling" in caption


@pytest.mark.parametrize(
    ("dataset", "other"),
    [
        ("corrupted-cifar10", {"corruptions": "noises"}),
        ("corrupted-cifar10", {"bias_maps": "shared"}),
        ("colored-mnist", {"bias_maps": "rotations"}),
        ("colored-mnist", {"colouring": "background"}),
        ("colored-mnist", {"alpha": 0.5}),
        ("colored-mnist", {"bias_ratio": 0.9}),
    ],
)
def test_another_task_gets_no_published_figure(dataset, other):
    assert compare(loose("fedavg", 40, dataset=dataset))[0].published
    assert not compare(loose("fedavg", 40, dataset=dataset, **other))[0].published


def test_runs_of_another_size_task_or_copy_never_share_a_table():
    copy = changed(loose("fedavg", 40), data_copy="JPEG copy")
    rows = loose("fedavg", 10) + loose("fedavg", 20, rounds=7) + copy
    tables = compare(rows + loose("fedavg", 30, recipe="collage"))
    assert [len(table.results) for table in tables] == [1, 1, 1, 1]
    assert len({table.title for table in tables}) == 4
    assert sorted(len(table.text().columns) for table in tables) == [1, 2, 2, 2]
    assert not next(table for table in tables if "collage" in table.title).published


def test_loose_runs_are_named_by_how_they_differ_from_each_other():
    def rows(results):
        return compare(results)[0].text()["β = 0.99"].to_dict()

    assert rows(loose("fedbeal", 70, lr=0.5)) == {"FedBEAL": "70.00 (1)"}
    both = loose("fedbeal", 90, workers=1) + loose("fedbeal", 70, bias_weight=0)
    assert list(rows(both)) == ["FedBEAL (bias_weight=0.0)", "FedBEAL (bias_weight=0.15)"]
    assert not compare(both)[0].published
    assert list(rows(loose("fedavg", 1, lr=1) + loose("fedprox", 1, lr=2))) == [
        "FedAvg (lr=1.0)",
        "FedProx (lr=2.0)",
    ]
    banks = [row for at in "ab" for row in loose("fedcb", 1, prompts=f"/home/{at}/bank.txt")]
    assert list(rows(banks)) == ["FedCB (prompts=a/bank.txt)", "FedCB (prompts=b/bank.txt)"]


@pytest.mark.parametrize(
    "setting",
    [
        {"threads": 2},
        {"workers": 1},
        {"precision": "float32"},
        {"deterministic": True},
        {"cuda_graphs": False},
    ],
)
def test_how_a_run_is_computed_splits_no_row(setting):
    (table,) = compare(loose("fedavg", 10) + loose("fedavg", 0, 20, **setting)[1:])
    assert table.text()["β = 0.99"].to_dict() == {"FedAvg": "15.00 ± 7.07 (2)"}


@pytest.mark.parametrize("change", ["more classes", "another label", "other pixels", "old runs"])
def test_runs_share_a_cell_only_if_they_share_the_data(change, cli):
    photos = write_images(Path("photos"), ["a", "b"], 20)
    runs = [smoke(dataset=photos, seed=seed, rounds=1) for seed in (0, 1)]
    if change == "another label":
        (photos / "a/0.png").rename(photos / "b/99.png")
    elif change == "other pixels":
        (photos / "a/0.png").write_bytes((photos / "a/1.png").read_bytes())
    else:
        write_images(photos, "abcdef", 20)
    runs.append(smoke(dataset=photos, seed=2, rounds=1))
    for run in runs if change == "old runs" else ():
        record = json.loads((run.path / "run.json").read_bytes())
        del record["data"]["source_fingerprint"]
        (run.path / "run.json").write_text(json.dumps(record))
    tables = compare(fedlib.load_results("runs"))
    assert sorted([r.seed for r in table.results] for table in tables) == [[0, 1], [2]]
    assert tables[0].title != tables[1].title
    assert accuracy_table(runs)["seeds"].tolist() == [2, 1]


def test_a_report_on_own_runs_has_no_claims_and_no_local_path(cli):
    photos = write_images(Path("photos"), ["a", "b"], 20)
    for seed in range(3):
        smoke(dataset=photos, seed=seed, rounds=1)
    assert cli("report", "runs").code == 0
    for file in Path("report").glob("*.[mtc]*"):
        text = file.read_text(encoding="utf-8")
        assert "not run" not in text and "Claims" not in text and Path.cwd().name not in text
    assert "photos at the smoke preset: " in Path("report/report.md").read_text(encoding="utf-8")


def test_a_seed_that_diverged_in_a_sweep_is_in_the_report(cli):
    class Fragile(fedlib.Method):
        def loss(self, client, batch):
            return super().loss(client, batch) / (client.settings.seed != 1)

    table = fedlib.sweep(methods=[Fragile], seeds=[0, 1, 2], preset="smoke", progress=False)
    assert table["status"].tolist() == ["trained", "failed", "trained"]
    cell = re.search(r"\| Fragile \| ([\d.]+) ± .* \(3; 1 diverged\)", cli("report", "runs").out)
    assert float(cell[1]) == pytest.approx(100 * table["accuracy"].sum() / 3, abs=0.01)
    with pytest.raises(fedlib.InputError, match="it diverged"):
        fedlib.load_run(next(Path("runs").glob("*seed1*")))


def test_special_signs_are_escaped():
    frame = pd.DataFrame({"Method": ["a|b_c & d"], "β = 1": ["5% ± 1"]})
    assert markdown(frame).splitlines()[-1] == r"| a\|b_c & d | 5% ± 1 |"
    assert (
        r"a\textbar{}b\_c \& d & 5\% $\pm$ 1 \\" in latex(frame, "α")
        and latex(frame, "α").isascii()
    )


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
    assert cells["note"].to_dict() == {"FedAvg": "", "FedBN": "N/A", "Mine": ""}
    printed = re.search(r"\| FedAvg \| ([\d.]+) ±", result.out)[1]
    assert float(printed) == pytest.approx(mean, abs=0.01)
    assert f"FedAvg & {printed}" in sheet.with_suffix(".tex").read_text()
    pictures = re.findall(r"!\[.*\]\((.*)\)", Path("report/report.md").read_text(encoding="utf-8"))
    assert len(pictures) == 2 and all(Path("report", name).stat().st_size for name in pictures)


def test_rows_come_back_as_they_went_in_and_the_later_measurement_counts():
    row = result_of(fedlib.load_run(FIXTURES / "run-format-1"))
    assert len(row.curve) == 6 and row.val_accuracy == row.curve[-1]
    later = row.model_copy(update={"accuracy": 0.5, "finished": "2099"})
    add_results(Path("a.csv"), [row, *loose("fedavg", 1)])
    add_results(Path("b.csv"), [later])
    assert fedlib.load_results("a.csv") == [*loose("fedavg", 1), row]
    with pytest.warns(UserWarning, match="trained twice"):
        assert fedlib.load_results("b.csv", "a.csv")[-1] == later
    add_results(Path("a.csv"), [later])
    assert fedlib.load_results("a.csv") == [*loose("fedavg", 1), later]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("format", 4),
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
    (table,) = compare(loose("fedavg", 2, 99))
    ticks = charts.dots(table).axes[0].get_xticks()
    assert (min(ticks), max(ticks)) == (0, 100)
