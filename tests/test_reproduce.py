"""The studies, the command that runs them, and the rows that ship."""

from collections import defaultdict
from pathlib import Path

import pytest

import fedlib
from fedlib.experiments import reproduce
from fedlib.experiments.plan import make_plan
from fedlib.experiments.presets import DATASETS
from fedlib.experiments.results import TRIALS, deciding
from fedlib.experiments.studies import STUDIES, Job, study_names, study_plans
from fedlib.methods import METHODS
from fedlib.report.claims import CLAIMS, PUBLISHED
from fedlib.report.comparison import column_of, place


@pytest.fixture
def small(monkeypatch):
    jobs = [Job("colored-mnist", "fedavg", {"seed": 0}), Job("colored-mnist", "solo", {"lr": 1e9})]
    monkeypatch.setitem(STUDIES, "small", jobs)


def test_every_shipped_row_is_one_that_reproduce_would_make():
    plans = [plan for name in study_names("cpu") for plan in study_plans(name, "cpu")]
    planned = [(p.dataset, p.method_name, p.preset, deciding(p.settings)) for p in plans]
    rows = fedlib.load_results()
    assert rows
    for row in rows:
        assert (row.dataset, row.method, row.preset, row.deciding) in planned
        assert row.commit and "dirty" not in row.commit
        assert row.caveat or len(row.curve) == row.settings["rounds"]


def test_the_trials_say_nothing_of_the_test_set_and_have_seeds_of_their_own():
    trials = fedlib.load_results(TRIALS)
    assert trials and all(t.accuracy is None and t.settings["validation"] > 0 for t in trials)
    assert not {trial.seed for trial in trials} & {row.seed for row in fedlib.load_results()}


def test_each_claims_command_makes_all_its_runs():
    for claim in CLAIMS:
        _, _, *names, _, preset = claim.command.split()
        plans = [plan for name in names for plan in study_plans(name, preset)]
        cells = {place(p.dataset, p.method_name, p.preset, p.settings)[1:] for p in plans}
        for row in {claim.winner, *claim.rivals} - {PUBLISHED}:
            assert {(row, column_of(condition)) for condition in claim.conditions} <= cells


@pytest.mark.usefixtures("small")
def test_reproduce_keeps_a_row_a_run_and_goes_on_where_it_was(cli, monkeypatch):
    assert cli("reproduce", "small", "--preset=smoke").code == 0
    good, diverged = first = fedlib.load_results("reproduced/runs.csv")
    assert good.accuracy == fedlib.run(preset="smoke").metrics["accuracy"]
    assert diverged.accuracy is None and diverged.caveat.startswith("diverged")
    assert "| diverged |" in cli("report", "reproduced/runs.csv").out

    Path("reproduced/runs.csv").unlink()
    assert cli("reproduce", "small", "--preset=smoke").code == 0
    assert fedlib.load_results("reproduced/runs.csv")[0] == good  # to the second: not trained again
    monkeypatch.setattr(reproduce, "measure", None)
    assert cli("reproduce", "small", "--preset=smoke", "--missing").code == 0
    assert len(fedlib.load_results("reproduced/runs.csv")) == len(first)


@pytest.mark.usefixtures("small")
def test_a_row_on_another_copy_of_the_data_is_still_missing(cli):
    assert cli("reproduce", "small", "--preset=smoke").code == 0
    file = Path("reproduced/runs.csv")
    file.write_text(file.read_text().replace("shipped mnist", "JPEG copy"))
    assert cli("reproduce", "small", "--preset=smoke", "--missing").code == 0
    assert len(fedlib.load_results(file)) == 4


@pytest.mark.usefixtures("small")
def test_data_that_is_not_there_is_named_first_and_the_rest_is_run(cli):
    result = cli("reproduce", "cifar10", "small", "--preset=smoke")
    assert result.code == 2 and "fedlib data cifar10" in result.err.splitlines()[0]
    assert len(fedlib.load_results("reproduced/runs.csv")) == 2
    assert "Did you mean 'ablations'" in cli("reproduce", "ablation").err


def test_a_trial_is_run_again_with_its_own_settings(cli, monkeypatch):
    trial = fedlib.load_results(TRIALS)[0]
    monkeypatch.setattr(reproduce, "load_results", lambda *_: [trial])
    smaller = {"rounds": 1, "train_images": 12000, "test_images": 100}
    assert cli("reproduce", "tuning", *(f"--set={n}={v}" for n, v in smaller.items())).code == 0
    (again,) = fedlib.load_results("reproduced/trials.csv")
    assert again.deciding == trial.deciding | smaller
    assert again.accuracy is None and again.val_accuracy > 0


@pytest.mark.parametrize(
    ("base", "name"), [(fedlib.Method, "fedavg"), (METHODS["fedprox"], "fedprox")]
)
def test_a_subclass_starts_from_its_parents_tuned_values(base, name):
    class Mine(base):
        pass

    mine, parent = (make_plan("fashion-mnist", m, "cpu", {}).settings for m in (Mine, name))
    assert mine == parent and mine.items() >= DATASETS["fashion-mnist"].tuned[name].items()


def test_each_tuned_method_has_the_settings_of_the_best_of_its_longest_trials():
    tried = defaultdict(list)
    for trial in fedlib.load_results(TRIALS):
        tried[trial.dataset, trial.method].append(trial)
    del tried["colored-mnist", "fedbeal"]  # its augmenter's steps were also chosen for their time
    assert tried
    for (dataset, method), trials in tried.items():
        best = max(trials, key=lambda t: (t.settings["rounds"], t.val_accuracy or 0))
        size = {name: best.settings[name] for name in ("seed", "rounds", "validation")}
        assert deciding(make_plan(dataset, method, "cpu", size).settings) == best.deciding
