"""The command that runs studies, and the rows that ship."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

import pytest

import fedlib
from fedlib.methods import METHODS
from fedlib.runs.plan import make_plan
from fedlib.runs.presets import DATASETS, MILD_BIAS
from fedlib.studies import reproduce
from fedlib.studies.results import TRIALS, deciding
from fedlib.studies.study import SHORT, Cell, built_in


@pytest.fixture
def small():
    Path("small.toml").write_text(
        'dataset = "colored-mnist"\nseeds = [0]\n[rows]\n'
        'good = { method = "fedavg" }\nbad = { method = "solo", lr = 1e9 }'
    )


def test_every_shipped_row_is_one_that_reproduce_would_make():
    rows = fedlib.load_results()
    assert rows
    for row in rows:
        study, cell = built_in()[row.study], Cell(row.row, row.column, row.seed)
        assert cell in study.cells()
        p = study.plan(cell)
        assert (row.dataset, row.method, row.preset) == (p.dataset, p.method_name, p.preset)
        assert row.deciding == deciding(p.settings)
        assert row.commit and "dirty" not in row.commit
        assert row.caveat or len(row.curve) == row.settings["rounds"]


def test_the_trials_say_nothing_of_the_test_set_and_have_seeds_of_their_own():
    trials = fedlib.load_results(TRIALS)
    assert trials and all(t.accuracy is None and t.settings["validation"] > 0 for t in trials)
    assert not {trial.seed for trial in trials} & {row.seed for row in fedlib.load_results()}


def test_the_ablations_and_the_calibration():
    jobs = list(reproduce.jobs_of("ablations", "cpu", {}))
    assert {job.place.study for job in jobs} == {"colored-mnist", "fashion-mnist"}
    assert len({job.place.row for job in jobs}) == 6 and all("," in job.place.row for job in jobs)
    for asked, run in ((None, "paper"), ("cpu", "paper"), ("smoke", "smoke")):
        assert {job.plan.preset for job in reproduce.jobs_of("calibration", asked, {})} == {run}


@pytest.mark.usefixtures("small")
def test_reproduce_keeps_a_row_a_run_and_goes_on_where_it_was(cli, monkeypatch):
    assert cli("reproduce", "small.toml", "--preset=smoke").code == 0
    good, diverged = first = fedlib.load_results("reproduced/runs.csv")
    assert good.accuracy == fedlib.run(preset="smoke").metrics["accuracy"]
    assert diverged.accuracy is None and diverged.caveat.startswith("diverged")
    assert "| diverged (1) |" in cli("report", "reproduced/runs.csv").out

    Path("reproduced/runs.csv").unlink()
    assert cli("reproduce", "small.toml", "--preset=smoke").code == 0
    assert fedlib.load_results("reproduced/runs.csv")[0] == good  # to the second: not trained again
    monkeypatch.setattr(reproduce, "measure", None)
    assert cli("reproduce", "small.toml", "--preset=smoke", "--missing").code == 0
    assert len(fedlib.load_results("reproduced/runs.csv")) == len(first)


@pytest.mark.usefixtures("small")
def test_a_row_on_another_copy_of_the_data_is_still_missing(cli):
    assert cli("reproduce", "small.toml", "--preset=smoke").code == 0
    file = Path("reproduced/runs.csv")
    file.write_text(file.read_text().replace("shipped mnist", "JPEG copy"))
    assert cli("reproduce", "small.toml", "--preset=smoke", "--missing").code == 0
    assert len(fedlib.load_results(file)) == 4


@pytest.mark.usefixtures("small")
def test_data_that_is_not_there_is_named_first_and_the_rest_is_run(cli):
    result = cli("reproduce", "cifar10", "small.toml", "--preset=smoke")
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


def best_of_the_longest(trials):
    """Its settings, with those of earlier ones that it beats by less than its standard error."""
    best = max(trials, key=lambda t: (t.settings["rounds"], t.val_accuracy or 0))
    size = {name: best.settings[name] for name in ("seed", "rounds", "validation")}
    images = best.train_images * size["validation"] / (1 - size["validation"])
    bar = best.val_accuracy - (best.val_accuracy * (1 - best.val_accuracy) / images) ** 0.5
    earlier = [trial for trial in trials if trial.finished <= best.finished]
    return [trial.deciding for trial in earlier if (trial.val_accuracy or 0) > bar], size


@pytest.mark.parametrize("name", ["corrupted-cifar10", "collage-cifar10"])
def test_the_methods_of_a_table_on_cifar_had_equally_many_trials(name):
    study = built_in()[name]
    size = study.plan(study.cells()[0]).settings
    tried = Counter(
        trial.method
        for trial in fedlib.load_results(TRIALS)
        if all(trial.settings.get(n) == size[n] for n in ("recipe", "train_images", "rounds"))
    )
    assert tried == {row.method: 3 for row in study.rows.values()}


def test_each_tuned_method_has_the_settings_of_the_best_of_its_longest_trials():
    tried, behind = defaultdict(list), set()
    trials = fedlib.load_results(TRIALS)
    plans = {name: make_plan(name, "fedavg", "cpu", {}) for name in {t.dataset for t in trials}}
    for trial in trials:
        s, usual = trial.settings, plans[trial.dataset].settings
        diverges = s["lr"] == 0.05 and trial.method in ("moon", "scaffold")  # on another seed
        if (
            all(s[name] == usual[name] for name in ("train_images", "participation"))
            and not diverges
        ):
            tried[trial.dataset, trial.method, s.get("bias_ratio")].append(trial)
    for bias_ratio in (0.99, 0.999):  # it keeps the poster's SGD, and few steps for their time
        del tried["colored-mnist", "fedbeal", bias_ratio]
    assert {dataset for dataset, *_ in tried} == {n for n, d in DATASETS.items() if d.tuned}
    for name, entry in DATASETS.items():
        assert all((name, method, MILD_BIAS) in tried for method in entry.tuned_mild)
    for (dataset, method, bias_ratio), trials in tried.items():
        best, size = best_of_the_longest(trials)
        size |= {"bias_ratio": bias_ratio} if bias_ratio else {}
        if deciding(make_plan(dataset, method, "cpu", size).settings) not in best:
            behind.add((dataset, method, bias_ratio))
    assert not behind


@pytest.mark.parametrize(
    ("given", "optimizer", "lr", "weight_decay"),
    [
        ({}, "sgd", 0.005, 2e-3),
        ({"bias_ratio": 0.995}, "sgd", 0.005, 2e-3),
        ({"optimizer": "adamw"}, "adamw", 0.001, 2e-3),
        ({"bias_ratio": 0.99}, "adamw", 0.003, 0.1),
        ({"bias_ratio": 0.9}, "adamw", 0.003, 0.1),
        ({"bias_ratio": 0.99, "optimizer": "adamw"}, "adamw", 0.003, 0.1),
        ({"bias_ratio": 0.99, "optimizer": "adamw", "lr": 0.01}, "adamw", 0.01, 0.1),
        ({"bias_ratio": 0.99, "optimizer": "sgd"}, "sgd", 0.005, 2e-3),
        ({"bias_ratio": 0.99, "lr": 0.05}, "sgd", 0.05, 2e-3),  # as a first release's program asks
    ],
)
def test_tuned_values_go_with_their_bias_and_their_optimiser(given, optimizer, lr, weight_decay):
    train = make_plan("colored-mnist", "solo", "cpu", given).train
    assert (train.optimizer, train.lr, train.weight_decay) == (optimizer, lr, weight_decay)


@pytest.mark.parametrize("bias", [{}, {"bias_ratio": 0.999}, {"bias_ratio": 0.99}])
@pytest.mark.parametrize(
    ("method", "given", "expected"),
    [
        ("lff", {"optimizer": "sgd"}, ["sgd", 0.002, 2e-3, None]),
        ("lff", {"lr": 0.05}, ["sgd", 0.05, 2e-3, None]),
        ("disent", {"optimizer": "sgd"}, ["sgd", 0.005, 2e-3, 3]),  # at 10 its heads collapse
        ("disent", {"lr": 0.05}, ["sgd", 0.05, 2e-3, 3]),
    ],
)
def test_lff_and_lee_have_sgd_at_any_bias_if_it_is_asked_for(bias, method, given, expected):
    settings = make_plan("colored-mnist", method, "cpu", bias | given).settings
    assert [settings.get(n) for n in ("optimizer", "lr", "weight_decay", "gce_weight")] == expected


@pytest.mark.parametrize(("bias", "lr", "weight_decay"), [(0.999, 0.003, 0.1), (0.99, 0.006, 0.3)])
@pytest.mark.parametrize(("method", "gce_weight"), [("lff", None), ("disent", 10)])
def test_lff_and_lee_have_values_of_adamw_for_each_bias(method, gce_weight, bias, lr, weight_decay):
    for given in ({}, {"optimizer": "adamw", "lr": 0.01}):
        s = make_plan("colored-mnist", method, "cpu", {"bias_ratio": bias} | given).settings
        assert (s["optimizer"], s.get("gce_weight")) == ("adamw", gce_weight)
        assert (s["lr"], s["weight_decay"]) == (given.get("lr", lr), weight_decay)


@pytest.mark.parametrize(
    ("name", "row"),
    [
        (name, row)
        for name in ("collage-full", "corrupted-full")
        for row in built_in()[name].rows
        if row != "FedBEAL + restyling"  # it joins two tuned rows
    ],
)
def test_so_has_each_row_on_all_images(name, row):
    def kind(run):
        named = ("recipe", "bias_ratio", "train_images", "model", "position_map", "restyling")
        return getattr(run, "method_name", run.method), *map(deciding(run.settings).get, named)

    study, cell = built_in()[name], Cell(row, "β = 0.999", 10)
    wanted = kind(study.plan(cell))
    best, size = best_of_the_longest([t for t in fedlib.load_results(TRIALS) if kind(t) == wanted])
    assert deciding(study.plan(cell, changes=size).settings) in best


@pytest.mark.parametrize("name", ["fashion-mnist-long", "cifar10-long"])
def test_each_row_of_a_long_study_has_the_best_of_its_four_trials(name):
    study, trials = built_in()[name], fedlib.load_results(TRIALS)
    for row in study.rows.keys() - {"FedAvg, the authors' rate"}:
        plan = study.plan(Cell(row, "α = 0.05", 10), changes={"rounds": 100})
        kind = ("source", "train_images", "rounds", "text_encoder", "centred")
        own = [
            trial
            for trial in trials
            if trial.method == plan.method_name
            and all(trial.settings.get(n) == plan.settings.get(n) for n in kind)
        ]
        best = max(own, key=lambda trial: (trial.val_accuracy, trial.late_accuracy))
        assert len(own) == 4 and best.deciding == deciding(plan.settings), row


def scores_by(setting, plan, trials):
    """The mean validation accuracy of each value that was tried, with all else as in the plan."""
    scores, free = defaultdict(list), {setting: None, "seed": None}
    for trial in trials:
        if (
            trial.method == plan.method_name
            and trial.deciding | free == deciding(plan.settings) | free
        ):
            scores[trial.settings[setting]].append(trial.val_accuracy)
    assert len(scores) >= 3 and all(len(seeds) == 4 for seeds in scores.values())
    return {value: mean(seeds) for value, seeds in scores.items()}


@pytest.mark.parametrize("name", SHORT)
def test_each_column_of_a_short_study_has_the_rate_that_is_best_for_fedavg(name):
    study, trials = built_in()[name], fedlib.load_results(TRIALS)
    for column in study.columns:
        scores = scores_by("lr", study.plan(Cell("FedAvg", column, 0)), trials)
        (rate,) = {study.plan(Cell(row, column, 0)).train.lr for row in study.rows}
        assert min(scores) < rate == max(scores, key=scores.get) < max(scores), column


def test_each_remedy_in_the_short_study_has_the_best_of_three_values():
    study, trials = built_in()["fashion-mnist-short"], fedlib.load_results(TRIALS)
    own = {"FedProx": "mu", "FedBABU": "tuning_share", "FedLC": "calibration"}
    for row in study.rows.keys() - {"FedAvg"}:
        plan, setting = study.plan(Cell(row, "3 clients a round", 0)), own.get(row, "tau")
        scores = scores_by(setting, plan, [t for t in trials if t.settings.get("tau") != 50])
        assert len(scores) == 3 and plan.settings[setting] == max(scores, key=scores.get), row


@pytest.mark.parametrize("row", ["FedAvg", "frozen random", "frozen ETF", "FedCB, MiniLM"])
def test_the_course_has_the_first_column_of_the_short_study(row):
    plan = built_in()["fashion-mnist-short"].plan(Cell(row, "3 clients a round", 0))
    assert make_plan("fashion-mnist", plan.method_name, "tutorial", {}).settings == plan.settings


@pytest.mark.parametrize(
    ("preset", "sizes"), [(None, {"tutorial"}), ("cpu", {"tutorial"}), ("paper", set())]
)
def test_among_all_studies_the_short_ones_stay_short(monkeypatch, preset, sizes):
    asked = []
    monkeypatch.setattr(reproduce, "load_results", lambda *_: [])
    monkeypatch.setattr(reproduce, "_cells", lambda *given: asked.append(given) or [])
    reproduce.reproduce([], preset, Path("runs"), Path("reproduced"), {})
    assert {at or study.preset for study, at, _ in asked if study.name in SHORT} == sizes
    assert any(study.name == "fashion-mnist-long" for study, *_ in asked)


@pytest.mark.parametrize("dataset", ["fashion-mnist", "cifar10"])
def test_a_long_study_has_the_authors_protocol_with_a_small_network(dataset):
    ours = built_in()[f"{dataset}-long"].plan(Cell("FedAvg, the authors' rate", "α = 0.05", 0))
    smaller = {"model": "cnn", "train_images": 7000, "validation": 0.2}
    theirs = make_plan(dataset, "fedavg", "paper", smaller)
    assert deciding(ours.settings) == deciding(theirs.settings)
