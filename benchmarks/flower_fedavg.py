"""Times `flower_app.py` on a SuperLink and a SuperNode for each client, all on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from safetensors.torch import save_file

from data_prep import FederatedData

PROJECT = """
[project]
name = "plain-fedavg"
version = "1.0.0"
[tool.flwr.app]
publisher = "debiased-fl"
components = {{ serverapp = "flower_app:server", clientapp = "flower_app:client" }}
config = {{ folder = "{folder}", clients = {clients}, rounds = {rounds} }}
"""
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "OMP_NUM_THREADS": "1",  # the nodes train side by side
}


def flower_seconds(data: FederatedData, rounds: int) -> float:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        env = os.environ | QUIET | {"FLWR_HOME": str(home)}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"

        def start(program: str, *arguments: str) -> str:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                host, port = probe.getsockname()
            command = [program, "--insecure", f"--host={host}", f"--port={port}", *arguments]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            child = stack.enter_context(subprocess.Popen(command, env=env, cwd=home, **quiet))
            stack.callback(child.terminate)
            while child.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex((host, port)) == 0:
                        return f"{host}:{port}"
                time.sleep(0.1)
            raise RuntimeError(f"{program} did not start.")

        link = start("flower-superlink")
        (home / "config.toml").write_text(f'[superlink.here]\naddress = "{link}"\ninsecure = true')
        for k, own in enumerate(data.clients):
            save_file({"images": own.images, "labels": own.labels}, home / f"{k}.safetensors")
            start("flower-supernode", "--superlink", link, f"--node-config=client={k}")

        (app := home / "app").mkdir()
        for name in ("flower_app.py", "plain_loop.py"):
            shutil.copy(Path(__file__).with_name(name), app)
        project = PROJECT.format(folder=home.as_posix(), clients=len(data.clients), rounds=rounds)
        (app / "pyproject.toml").write_text(project)
        command = ["flwr", "run", str(app), "here", "--stream"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800)
        if not (home / "seconds").exists():
            raise RuntimeError(f"Flower's run failed:\n{done.stdout}{done.stderr}")
        return float((home / "seconds").read_text())
