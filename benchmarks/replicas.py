"""Time, memory and disk for OCT-C8 and Kvasir-v2, from the archive to two rounds at `paper`.

The archives are replicas: the real layouts and counts, filled with pictures of nothing. So the
costs carry over to the real data, and the scores mean nothing. It needs Linux or macOS.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

import fedlib
from data_prep.catalogue import PUBLIC

ROUNDS = 2
CANVAS = 2560  # each picture is another window on one square of this side


class Layout(NamedTuple):
    folders: dict[str, int]  # each holds a folder for each class, with so many images
    sizes: list[tuple[int, int]]  # taken in turn
    mode: str
    grain: float  # sets the size of a file


OCT = "RetinalOCT_Dataset/RetinalOCT_Dataset"
LAYOUTS = {
    # The sizes are assumed: they are those of Kermany et al.'s scans, which have about 50 kB.
    "oct-c8": Layout(
        {f"{OCT}/train": 2300, f"{OCT}/val": 350, f"{OCT}/test": 350},
        [(512, 496), (512, 496), (512, 496), (768, 496)], "L", 3,
    ),
    # The real archive has 2.5 GB.
    "kvasir-v2": Layout(
        {"kvasir-dataset-v2": 1000},
        [(720, 576), (720, 576), (1280, 1024), (1920, 1072)], "RGB", 7,
    ),
}  # fmt: skip


def write_replica(path: Path, classes: list[str], layout: Layout) -> None:
    rng, sizes = np.random.default_rng(0), cycle(layout.sizes)
    shapes = Image.fromarray(rng.integers(256, size=(80, 80, 3), dtype=np.uint8))
    pixels = np.asarray(shapes.convert(layout.mode).resize((CANVAS, CANVAS)))
    grainy = (pixels + layout.grain * rng.standard_normal(pixels.shape, np.float32)).clip(0, 255)
    canvas = Image.fromarray(grainy.astype(np.uint8))
    with zipfile.ZipFile(path, "w") as archive:
        for folder, count in layout.folders.items():
            for name in (f"{folder}/{own}/{n}.jpg" for own in classes for n in range(count)):
                width, height = next(sizes)
                left, top = rng.integers([CANVAS - width, CANVAS - height]).tolist()
                window = canvas.crop((left, top, left + width, top + height))
                window.save(file := io.BytesIO(), "JPEG", quality=90)
                archive.writestr(name, file.getvalue())


def cost(folder: Path, *arguments: str) -> dict[str, str]:
    """Run `fedlib` in `folder`. The disk is watched as a whole, so nothing else should write."""
    command = [sys.executable, "-m", "fedlib", *arguments]
    start, before, peak = time.perf_counter(), shutil.disk_usage(folder).used, 0
    child = subprocess.Popen(command, cwd=folder, env=os.environ | {"FEDLIB_CACHE": "cache"})
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        peak = max(peak, shutil.disk_usage(folder).used - before)
        time.sleep(0.1)
    child.returncode = os.waitstatus_to_exitcode(ended[1])
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    memory = ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "Minutes": f"{(time.perf_counter() - start) / 60:.1f}",
        "Peak memory, GB": f"{memory / 1e9:.1f}",
        "Peak disk, GB": f"{peak / 1e9:.2f}",
        "Disk kept, GB": f"{(shutil.disk_usage(folder).used - before) / 1e9:.2f}",
    }


def measure(name: str, layout: Layout) -> list[dict[str, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, archive = Path(scratch), Path(scratch, "replica.zip")
        with ProcessPoolExecutor(1) as aside:  # or its memory would count in our children's peaks
            aside.submit(write_replica, archive, list(PUBLIC[name].classes), layout).result()
        imported = cost(folder, "data", name, "--from", archive.name)
        # SigLIP's embeddings ship with fedlib, and BiomedCLIP's would need a download.
        trained = cost(
            folder, "reproduce", name, "--preset=paper", "--row=FedCB", "--column=α = 0.05",
            "--seed=0", f"--set=rounds={ROUNDS}", "--set=text_encoder=siglip",
        )  # fmt: skip
        (run,) = fedlib.load_results(folder / "reproduced" / "runs.csv")
        size = archive.stat().st_size / 1e9
    return [
        {"Replica": name, "Work": f"Importing an archive of {size:.1f} GB"} | imported,
        {"Replica": name, "Work": f"{ROUNDS} rounds on {run.train_images:,} images"} | trained,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=LAYOUTS)
    names = [only] if (only := parser.parse_args().only) else LAYOUTS
    table = pd.DataFrame([line for name in names for line in measure(name, LAYOUTS[name])])
    print(table.to_string(index=False))
    Path("reproduced").mkdir(exist_ok=True)
    table.to_csv("reproduced/speed_replicas.csv", index=False)


if __name__ == "__main__":
    main()
