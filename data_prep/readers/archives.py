"""Unpacking a zip or tar file without trusting it."""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from fedlib_support.errors import InputError
from fedlib_support.files import FULL, cache_folder, scratch_folder
from fedlib_support.progress import progress_bar

SUFFIXES = (".zip", ".npz", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".txz")
MAX_UNPACKED_BYTES = 64 * 2**30
MAX_MEMBERS = 2_000_000
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(SUFFIXES)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A folder with the archive's files, removed afterwards. Any other path is given back."""
    if not is_archive(path):
        yield path
        return
    with scratch_folder(cache_folder() / "unpacked") as folder:
        members = (
            _zip_members(path) if path.suffix.lower() in (".zip", ".npz") else _tar_members(path)
        )
        try:
            for name, content in progress_bar(
                f"unpacking {path.name}", iterable=members, unit="file", delay=1
            ):
                target = folder / name
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
        except (*_DAMAGE, OSError) as error:
            if isinstance(error, OSError) and error.errno in FULL:
                raise
            raise InputError(f"Cannot unpack {path}: {error}") from None
        try:
            yield folder
        except InputError as error:  # name the user's file, not the folder that is about to go
            raise InputError(str(error).replace(str(folder), str(path))) from None


def _zip_members(path: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        _check_size(path, len(entries), sum(entry.file_size for entry in entries))
        names = [_inside(path, _zip_name(e), stat.S_ISLNK(e.external_attr >> 16)) for e in entries]
        for name, entry in zip(names, entries, strict=True):
            if not entry.filename.endswith(("/", "\\")):
                with archive.open(entry) as content:
                    yield name, content


def _zip_name(entry: zipfile.ZipInfo) -> str:
    if not entry.flag_bits & 0x800:  # macOS and Linux write UTF-8 names without saying so
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _tar_members(path: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with tarfile.open(path) as archive:
        size = 0
        for count, entry in enumerate(archive, start=1):
            name = _inside(path, entry.name, entry.issym())
            if entry.islnk():  # a second name of an earlier member
                entry = (
                    archive.getmember(entry.linkname)
                    if entry.linkname in archive.getnames()
                    else entry
                )
                _inside(path, entry.name, not entry.isfile())
            size += entry.size
            _check_size(path, count, size)
            if entry.isfile() and (content := archive.extractfile(entry)):
                yield name, content


def _inside(archive: Path, name: str, is_link: bool) -> PurePosixPath:
    member = PurePosixPath(name.replace("\\", "/"))
    if is_link or PureWindowsPath(name).anchor or ".." in member.parts:
        how = "is a link, which could lead" if is_link else "leads"
        raise InputError(f"{archive} is refused: its member {name!r} {how} outside its folder.")
    return member


def _check_size(archive: Path, members: int, size: int) -> None:
    if members > MAX_MEMBERS or size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{archive} is over the limit of {MAX_UNPACKED_BYTES // 2**30} GiB unpacked or "
            f"{MAX_MEMBERS:,} files. If you trust it, unpack it yourself and give the folder."
        )
