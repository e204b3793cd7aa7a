"""Federation on a real SuperLink and two SuperNodes on loopback."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from helpers import federation, free_port, listening, process, smoke, wait_until

import fedlib

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
os.environ.update(QUIET)
pytest.importorskip("flwr")

pytestmark = pytest.mark.xdist_group("flower")

APP = Path(__file__).parents[1] / "examples" / "flower"


@pytest.fixture(scope="module")
def flower(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("flower"), free_port()
    address = f"127.0.0.1:{port}"
    (home / "config.toml").write_text(
        f'[superlink]\ndefault = "test"\n[superlink.test]\naddress = "{address}"\ninsecure = true\n'
    )
    env = os.environ | {"FLWR_HOME": str(home), "FEDLIB_CACHE": str(home / "cache")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"

    def start(program, port, *arguments):
        command = [program, "--insecure", "--host=127.0.0.1", f"--port={port}", *arguments]
        stack.enter_context(process(*command, env=env, cwd=home))
        wait_until(lambda: listening(port))

    def run(method, settings):
        out = tmp_path_factory.mktemp("server")
        pairs = " ".join(f"{name}={value}" for name, value in settings.items())
        config = f'method="{method}" settings="{pairs}" out="{out.as_posix()}" timeout=120'
        command = ["flwr", "run", APP, "test", "--stream", "--run-config", config]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        records = list(out.glob("*/run.json"))
        assert records, result.stdout + result.stderr
        return fedlib.load_run(records[0].parent)

    with ExitStack() as stack:
        start("flower-superlink", port)
        for k in range(2):
            start(
                "flower-supernode", free_port(), "--superlink", address, f"--node-config=client={k}"
            )
        yield run


@pytest.mark.parametrize(("method", "rounds"), [("fedavg", 1), ("fedbeal", 3), ("fedcb", 1)])
def test_flower_matches_the_built_in_loop(flower, method, rounds):
    """FedBEAL's third round needs the model, augmenter and optimiser that the node remembered."""
    settings = {"clients": 2, "rounds": rounds, "alpha": 1.0, "device": "cpu"}
    there, here = flower(method, settings), smoke(method, **settings)
    torch.testing.assert_close(there.model.state_dict(), here.model.state_dict())
    assert there.history.columns.tolist() == here.history.columns.tolist()
    assert there.metrics == pytest.approx(here.metrics)


def test_our_average_matches_flowers_strategy():
    from flwr.app import ArrayRecord, Message, Metadata, MetricRecord, RecordDict
    from flwr.serverapp.strategy import FedAvg

    fed, sizes = federation("fedavg"), [5, 17, 40]
    states = [{n: torch.randn(w.shape) for n, w in fed.server["model"].items()} for _ in sizes]
    replies = [
        Message(
            RecordDict({"arrays": ArrayRecord(state), "n": MetricRecord({"num-examples": size})}),
            metadata=Metadata(1, "id", node, 0, "", "", 0, 60, "train"),
        )
        for node, (state, size) in enumerate(zip(states, sizes, strict=True))
    ]
    theirs, _ = FedAvg().aggregate_train(1, replies)
    ours = fed.method.aggregate(fed.server, [{"model": state} for state in states], sizes)
    torch.testing.assert_close(ours["model"], dict(theirs.to_torch_state_dict()))
