"""Where prepared data is kept, and writes that are whole or absent."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("FEDLIB_CACHE") or user_cache_path("fedlib")).expanduser()


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A free name beside `path`. What is left under it at the end is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    """After a crash or a full disk, `path` has either its old content or the new."""
    with scratch_beside(path) as scratch:
        try:
            with scratch.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        scratch.replace(path)
