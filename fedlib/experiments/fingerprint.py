"""A hash of the code that trains a run, so that an edited method never meets an old result.

It follows the code that is loaded, not files, and so also covers a method defined in a notebook
cell, with the helpers and constants that it names. Comments and docstrings do not count.
"""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from data_prep.containers import digest
from fedlib.experiments.provenance import CHECKOUT

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def code_fingerprint(*roots: Any) -> str:
    """Hash `roots`, and all of this project's and the user's code that they refer to."""
    packages = {"fedlib", *(root.__module__.partition(".")[0] for root in roots)}
    sha = hashlib.sha256(torch.__version__.encode())
    for piece in _Walk(packages).pieces(roots):
        sha.update(piece.encode() + b"\0")
    return sha.hexdigest()[:16]


class _Walk:
    def __init__(self, packages: set[str]) -> None:
        self.packages = packages
        self.seen: dict[int, Any] = {}

    def follows(self, module: str) -> bool:
        """Other people's installed libraries count by name only."""
        package = module.partition(".")[0]
        if package in self.packages or package == "__main__":
            return True
        path = getattr(sys.modules.get(module), "__file__", None) or ""
        library = package in sys.stdlib_module_names or path.startswith(_INSTALLED)
        return package != "data_prep" and not library and "site-packages" not in path

    def pieces(self, thing: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
        """Text that changes when `thing` does. Of a module, only `names` are looked at."""
        if isinstance(thing, torch.Tensor | np.ndarray):
            yield digest([torch.as_tensor(thing)])
        elif isinstance(thing, set | frozenset):
            yield repr(sorted(map(repr, thing)))
        elif isinstance(thing, tuple | list | dict):
            for item in thing.items() if isinstance(thing, dict) else thing:
                yield from self.pieces(item, names)
        elif isinstance(thing, Path):
            yield str(thing).removeprefix(str(CHECKOUT))  # it does not matter where fedlib lies
        elif isinstance(thing, property):
            yield from self.pieces(thing.fget)
        elif isinstance(thing, ModuleType):
            yield thing.__name__
            if self.follows(thing.__name__):
                found = {name: vars(thing)[name] for name in names if name in vars(thing)}
                yield from self.pieces(found, tuple(name for name in names if name not in found))
        elif hasattr(thing, "__wrapped__"):
            yield from self.pieces(inspect.unwrap(thing))
        elif inspect.isclass(thing) or inspect.isroutine(thing):
            yield getattr(thing, "__qualname__", "")
            if id(thing) not in self.seen and self.follows(
                getattr(thing, "__module__", "") or "os"
            ):
                self.seen[id(thing)] = thing
                yield from self.pieces(_parts(thing), _names(getattr(thing, "__code__", None)))
        elif isinstance(thing, torch.nn.Module):
            yield from self.pieces([type(thing), repr(thing), thing.state_dict()])
        elif type(thing).__module__ in ("_thread", "collections"):
            yield type(thing).__name__  # a lock, or a named tuple's field
        else:
            # An object with no readable repr shows its address, so its run is never reused.
            yield repr(thing)


def _parts(thing: Any) -> list[Any]:
    """What a function or a class is made of."""
    if isinstance(thing, FunctionType):
        named = {n: thing.__globals__[n] for n in _names(thing.__code__) if n in thing.__globals__}
        closure = [cell.cell_contents for cell in thing.__closure__ or ()]
        code = _instructions(thing.__code__, thing.__doc__)
        return [code, thing.__defaults__, thing.__kwdefaults__, closure, named]
    if not inspect.isclass(thing) or hasattr(thing, "model_fields"):
        return []  # settings count by their values
    own = {
        name: value
        for name, value in vars(thing).items()
        if isinstance(value, FunctionType) or not name.startswith(("__", "_abc"))
    }
    return [thing.__bases__, own]


def _instructions(code: CodeType, docstring: str | None) -> list[Any]:
    constants = [c for c in code.co_consts if docstring is None or c is not docstring]
    nested = [_instructions(c, None) if isinstance(c, CodeType) else c for c in constants]
    return [code.co_code, code.co_names, nested]


def _names(code: CodeType | None) -> tuple[str, ...]:
    if code is None:
        return ()
    inner = (name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c))
    return (*code.co_names, *inner)
