"""The programs and files of the first release, which users hold."""

import importlib
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import pytest
from helpers import smoke

import fedlib
from fedlib.runs.presets import DATASETS
from fedlib.studies.results import add_results, result_of
from fedlib_compat import MOVED

FIXTURES = Path(__file__).parent / "fixtures"
NOTEBOOKS = sorted((FIXTURES / "notebooks-0.1").glob("*.ipynb"))  # their code cells


def execute(path, **parameters):
    """As papermill would, with its own cell after the parameters, but without a kernel's start."""
    injected = "# Parameters\n" + "".join(f"{n} = {v!r}\n" for n, v in parameters.items())
    names = {"__name__": "__main__", "In": [injected]}
    with plt.rc_context():
        for cell in nbformat.read(path, as_version=4).cells:
            exec(cell.source, names)
            if "parameters" in cell.metadata.get("tags", []):
                exec(injected, names)
    plt.close("all")
    return names


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_released_notebook_runs(path):
    seeds = {"seeds": [0]} if path.stem[:2] in ("06", "09", "10") else {}
    names = execute(path, preset="smoke", **seeds)
    assert len(NOTEBOOKS) == 11 and ("lesson" in names or "given" in names or "scorecard" in names)


def test_a_released_notebook_takes_any_setting_and_no_misspelt_one():
    assert execute(NOTEBOOKS[0], preset="smoke", lr="1e-3")["solo"].settings["lr"] == 0.001
    with pytest.raises(fedlib.InputError, match="Did you mean 'rounds'"):
        execute(NOTEBOOKS[0], round=3)


def test_the_released_scorecard_judges_the_shipped_rows_and_shows_loose_runs():
    names = execute(NOTEBOOKS[10])
    cell = [
        r for r in fedlib.load_results() if (r.study, r.column) == ("colored-mnist", "β = 0.99")
    ]
    # It works out the first claim that has three seeds.
    ours, theirs = ({r.seed: r.accuracy for r in cell if r.row == n} for n in ("FedAvg", "SOLO"))
    gains = [100 * (ours[seed] - theirs[seed]) for seed in sorted(ours.keys() & theirs.keys())]
    assert len(gains) >= 3 and list(names["d"]) == pytest.approx(gains)
    assert len(names["scorecard"]) == len(names["claims"].CLAIMS)
    smoke()
    assert len(execute(NOTEBOOKS[10], results="runs")["measured"]) == 1


@pytest.mark.parametrize("module", MOVED)
def test_a_moved_module_has_the_names_of_its_new_home(module):
    old = importlib.import_module(module)
    for home in map(importlib.import_module, MOVED[module][-1:]):
        assert all(getattr(old, n) is v for n, v in vars(home).items() if not n.startswith("_"))


def test_the_released_manuals_imports_work_before_fedlib_is_imported():
    code = """
from data_prep.errors import Checked, InputError
import fedlib.experiments.presets
from fedlib.models.classifiers import classifier
from fedlib.report.claims import scorecard
from fedlib.report.comparison import compare

assert InputError is fedlib.InputError and fedlib.experiments.presets.DATASETS
tables = compare(fedlib.load_results())
print(tables[0].caption(), tables[0].text(), scorecard(tables)["verdict"].value_counts())
"""
    cell = "study == 'colored-mnist' and row == 'FedBEAL' and column == 'β = 0.99'"
    shipped = pd.read_csv(FIXTURES.parents[1] / "results" / "runs.csv").query(cell)["accuracy"]
    printed = subprocess.check_output([sys.executable, "-X", "utf8", "-c", code], encoding="utf-8")
    assert f"{100 * shipped.mean():.2f} ± {100 * shipped.std():.2f}" in printed


def test_a_result_file_of_format_1_opens():
    (row,) = fedlib.load_results(FIXTURES / "results-format-1.csv")
    assert row == result_of(fedlib.load_run(FIXTURES / "run-format-1")) and not row.study
    assert fedlib.compare([row])[0].text().loc["FedBEAL", "β = 0.95"] == "11.00 (1)"


def test_reproduced_rows_of_format_1_find_their_cells_whatever_the_presets_are(monkeypatch):
    monkeypatch.setitem(DATASETS["cifar10"].presets["cpu"], "rounds", 7)
    Path("old.csv").write_bytes((FIXTURES / "reproduced-format-1.csv").read_bytes())
    rows = fedlib.load_results("old.csv")
    assert len(rows) == 6
    assert {row.cell[:3] for row in rows} == {
        ("cifar10", r, "α = 0.05") for r in ("FedCB", "FedProx")
    }
    tables = fedlib.compare(rows)
    assert tables[0].text().loc["FedProx", "α = 0.05"] == "42.84 ± 2.14 (3)"
    assert "not reproduced" in fedlib.scorecard(tables)["verdict"].tolist()
    add_results(Path("old.csv"), [])
    assert fedlib.load_results("old.csv") == rows


@pytest.mark.parametrize("idea", ["bea", "alignment"])
def test_an_ideas_file_works_in_a_project_without_fedlib(idea):
    Path(f"{idea}.py").write_bytes(Path(fedlib.__file__).with_name(f"{idea}.py").read_bytes())
    use = {
        "bea": "x = torch.rand(2, 3, 8, 8); print(bea.BEA()(x, x).allclose(x))",
        "alignment": "print(alignment.class_gaussians(torch.ones(1, 3, 4))[0].sum().item() == 2)",
    }
    code = f"import sys; sys.modules['fedlib'] = None; import torch, {idea}; {use[idea]}"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"
