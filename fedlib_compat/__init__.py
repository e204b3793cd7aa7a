"""The module names of earlier releases, which users' notebooks and scripts still import.

The library only installs them, and never uses one, so a reader can skip this folder.
"""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

_RUNS = "checkpoint fingerprint plan predict presets provenance run scoring store training"

# An old module, and the modules that now have its names.
MOVED: dict[str, tuple[str, ...]] = {
    "data_prep.errors": ("fedlib_support.errors", "fedlib_support.checking"),
    "data_prep.files": ("fedlib_support.files",),
    "data_prep.progress": ("fedlib_support.progress",),
    "data_prep.readers.tables": ("fedlib_support.tables",),
    "data_prep.readers.text": ("fedlib_support.text",),
    "fedlib.course.lesson": ("fedlib.course.context", "fedlib_compat.lesson"),
    "fedlib.experiments": (),
    **{f"fedlib.experiments.{name}": (f"fedlib.runs.{name}",) for name in _RUNS.split()},
    "fedlib.experiments.reproduce": ("fedlib.studies.reproduce",),
    "fedlib.experiments.results": ("fedlib.studies.results",),
    "fedlib.experiments.studies": ("fedlib.studies.naming", "fedlib_compat.studies"),
    "fedlib.experiments.sweep": ("fedlib.studies.sweep", "fedlib.api"),
    "fedlib.models.unet": ("fedlib.bea",),
    "fedlib.report.claims": ("fedlib.studies.verdicts", "fedlib_compat.studies"),
    "fedlib.report.comparison": ("fedlib.studies.table", "fedlib.studies.comparison"),
}


class _Aliases(Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=not MOVED[name]) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        homes = [import_module(home) for home in MOVED[module.__name__]]
        if len(homes) == 1:  # the very same module, so that a change to one is a change to both
            sys.modules[module.__name__] = homes[0]
        for home in homes:
            vars(module).update({n: v for n, v in vars(home).items() if not n.startswith("__")})


def install() -> None:
    if not any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        sys.meta_path.append(_Aliases())
