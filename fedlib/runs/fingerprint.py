"""A hash of the code that trains a run, so that an edited method never meets an old result.

fedlib's own modules count by their source. Code from a notebook has no file, so the objects in
memory are followed as well, with the helpers and constants that they name. That also shows where
fedlib was patched, or edited and not yet loaded again. Comments and docstrings do not count.
"""

import ast
import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

ROOT = Path(__file__).parents[2]
# These decide no number, or only through the settings, the data or the first weights.
NOT_TRAINING = (
    "data_prep", "fedlib.assets", "fedlib_support", "fedlib.prompts", "fedlib.models.embeddings",
    "fedlib.runs.plan", "fedlib.runs.provenance", "fedlib.runs.store", "fedlib.runs.checkpoint",
    "fedlib.runs.own_code",
)  # fmt: skip
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def code_fingerprint(*roots: Any) -> str:
    """Hash `roots`, and all of fedlib's and the user's code that they refer to."""
    walk = _Walk({"__main__", "fedlib", *(root.__module__.partition(".")[0] for root in roots)})
    loaded = list(walk.pieces(roots))
    pieces = [torch.__version__, *loaded, *_sources(walk.modules)]
    return hashlib.sha256("\0".join(pieces).encode(errors="replace")).hexdigest()[:16]


def _trains(module: str) -> bool:
    return not any(f"{module}.".startswith(f"{name}.") for name in NOT_TRAINING)


def _sources(modules: Iterable[str]) -> list[str]:
    """The source of those of `modules` that are fedlib's, and of all that they import from it."""
    found, queue = dict[str, str](), list(modules)
    for name in queue:
        file = ROOT.joinpath(*name.split(".")).with_suffix(".py")
        ours = name.startswith("fedlib.") and _trains(name)
        if ours and name not in found and file.is_file():
            found[name], imports = _parsed(file.read_bytes())
            queue += imports
    return [found[name] for name in sorted(found)]


@cache
def _parsed(source: bytes) -> tuple[str, list[str]]:
    """A module's statements without their docstrings, and what it imports."""
    tree, imports = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            imports += [str(node.module), *(f"{node.module}.{part.name}" for part in node.names)]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.dump(tree), imports


class _Walk:
    """Turns objects into text that changes when they do."""

    def __init__(self, packages: set[str]) -> None:
        self.packages = packages
        self.modules: set[str] = set()  # those whose code was followed
        self.seen: dict[int, Any] = {}

    def follows(self, module: str) -> bool:
        """Other people's installed libraries count by name only."""
        package = module.partition(".")[0]
        path = getattr(sys.modules.get(module), "__file__", None) or ""
        library = package in sys.stdlib_module_names or path.startswith(_INSTALLED)
        library = (library or "site-packages" in path) and package not in self.packages
        return not library and _trains(module)

    def pieces(self, thing: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
        """Of a module, only `names` are looked at."""
        if thing is None or isinstance(thing, str | bytes | int | float):
            yield repr(thing)
        elif isinstance(thing, tuple):
            yield f"tuple of {len(thing)}"
            for item in thing if type(thing) is tuple else (type(thing), *thing):
                yield from self.pieces(item, names)
        elif isinstance(thing, ModuleType):
            yield thing.__name__
            if self.follows(thing.__name__):
                self.modules.add(thing.__name__)
                found = {name: getattr(thing, name) for name in names if name in dir(thing)}
                yield from self.pieces(found, tuple(name for name in names if name not in found))
        elif id(thing) in self.seen:
            yield f"as number {self.seen[id(thing)][0]}"
        else:
            self.seen[id(thing)] = len(self.seen), thing  # kept, so that its id is not used again
            if isinstance(thing, FunctionType):
                names = _names(thing.__code__)
            yield from self.pieces(tuple(self.parts(thing)), names)

    def parts(self, thing: Any) -> Iterable[Any]:
        """What an object is made of."""
        if type(thing) in (list, dict):
            return thing.items() if isinstance(thing, dict) else thing
        if isinstance(thing, set | frozenset):
            return sorted(thing, key=repr)
        if isinstance(thing, torch.Tensor):
            flat = thing.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
            return str(thing.dtype), *thing.shape, hashlib.sha256(flat.numpy().data).digest()
        if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            return str(thing.dtype), *thing.shape, hashlib.sha256(thing.tobytes()).digest()
        if isinstance(thing, FunctionType):
            return self.function(thing)
        if inspect.isclass(thing):
            return self.class_(thing)
        if isinstance(thing, MethodType):
            return thing.__func__, thing.__self__
        if isinstance(thing, staticmethod | classmethod):
            return [thing.__func__]
        if isinstance(thing, property):
            return thing.fget, thing.fset
        if inspect.isroutine(thing) and hasattr(thing, "__name__"):  # built in, or a descriptor
            return thing.__name__, getattr(thing, "__wrapped__", None)
        try:  # its class and its state, as for copying it
            reduced = thing.__reduce_ex__(4)
            return [tuple(part) if isinstance(part, Iterator) else part for part in reduced]
        except (TypeError, AttributeError, ValueError, RuntimeError):
            # The repr of such an object mostly shows its address, so its run is not reused.
            return ["a lock" if type(thing).__module__ == "_thread" else repr(thing)]

    def function(self, function: FunctionType) -> list[Any]:
        # A wrapper takes on the `__module__` of what it wraps, but keeps its own globals.
        scope, code = function.__globals__, function.__code__
        parts = [function.__qualname__, getattr(function, "__wrapped__", None)]
        if not self.follows(module := scope.get("__name__", "__main__")):
            return parts
        self.modules.add(module)
        named = {name: scope[name] for name in _names(code, "LOAD_GLOBAL") if name in scope}
        closure = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
        parts += [_instructions(code, function.__doc__), named, closure, vars(function)]
        imported = map(self.file_of, _names(code, "IMPORT_NAME"))
        return [*parts, function.__defaults__, function.__kwdefaults__, *imported]

    def class_(self, kind: type) -> list[Any]:
        if not self.follows(kind.__module__):
            return [kind.__qualname__]
        self.modules.add(kind.__module__)
        settings = hasattr(kind, "model_fields")  # these count by their values
        own = {
            name: value
            for name, value in vars(kind).items()
            if isinstance(value, FunctionType | property | classmethod | staticmethod)
            or not (settings or name.startswith(("__", "_abc")))
        }
        return [kind.__qualname__, kind.__bases__, own]

    def file_of(self, module: str) -> bytes | None:
        """A module that a function imports need not be loaded yet, so its file counts."""
        if module.partition(".")[0] == "fedlib":
            self.modules.add(module)
            return None
        spec = find_spec(module.partition(".")[0]) if module not in ("", "__main__") else None
        path = spec.origin if spec and spec.has_location and spec.origin else _INSTALLED[0]
        if path.startswith(_INSTALLED) or "site-packages" in path:
            return None
        files = sorted(Path(path).parent.rglob("*.py")) if path.endswith("__init__.py") else [path]
        return b"".join(Path(file).read_bytes() for file in files)


def _instructions(code: CodeType, docstring: str | None) -> tuple[Any, ...]:
    constants = [c for c in code.co_consts if docstring is None or c is not docstring]
    nested = [_instructions(c, None) if isinstance(c, CodeType) else c for c in constants]
    return code.co_code, code.co_names, *nested


@cache
def _names(code: CodeType, operation: str = "") -> tuple[str, ...]:
    """The names in a function and those inside it: all, or those that `operation` is used on."""
    steps = dis.get_instructions(code)
    own = (
        [step.argval for step in steps if step.opname == operation] if operation else code.co_names
    )
    inner = (n for c in code.co_consts if isinstance(c, CodeType) for n in _names(c, operation))
    return (*own, *inner)
