"""Where the course's notebooks are."""

import shutil
from pathlib import Path

from fedlib.assets import shipped
from fedlib_support.errors import InputError, unknown


def course() -> list[Path]:
    return sorted(shipped("notebooks").glob("[0-9][0-9]_*.ipynb"))


def find_notebook(name: str) -> Path:
    """The notebook meant by `2`, `02`, `fedbeal`, `02_fedbeal`, or by the path of any notebook."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name)
    for path in course():
        number, title = path.stem.split("_", 1)
        if name.zfill(2) == number or name in (title, path.stem, path.name):
            return path
    raise unknown("notebook", name, (path.stem for path in course()))


def copy_course(folder: Path) -> list[str]:
    """Copy the notebooks into `folder`, and say what became of each."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the notebooks.")
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for path in course():
        target = folder / path.name
        if target.exists() and target.read_bytes() != path.read_bytes():
            lines.append(f"{target} differs from the course's, and was left alone")
        else:
            lines.append(str(target if target.exists() else shutil.copyfile(path, target)))
    return lines
