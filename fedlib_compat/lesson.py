"""`Lesson(globals(), "names")`, with which the first release's notebooks begin."""

import ast
from typing import Any

from fedlib.course import context


class Lesson(context.Lesson):
    def __init__(
        self,
        notebook: dict[str, Any],
        names: str,
        tutorial: dict[str, Any] | None = None,
        **taught: Any,
    ) -> None:
        self._given = {name: notebook[name] for name in names.split()}
        self._taught, self._at_tutorial = taught, tutorial or {}
        self._add({name: notebook[name] for name in _injected(notebook)})


def _injected(notebook: dict[str, Any]) -> list[str]:
    """The names that papermill's own cell assigned, read from IPython's record of the cells."""
    cells = [cell for cell in notebook.get("In", []) if cell.startswith("# Parameters\n")]
    lines = ast.parse(cells[-1]).body if cells else []
    targets = (line.targets[0] for line in lines if isinstance(line, ast.Assign))
    return [target.id for target in targets if isinstance(target, ast.Name)]
