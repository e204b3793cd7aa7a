"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Debiased federated learning: FedBEAL, FedCB and their baselines.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Preset = Annotated[str, typer.Option(help="smoke, tutorial, cpu or paper.")]
Out = Annotated[Path, typer.Option(help="The folder that holds the runs.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting; repeatable.")
]


def pairs(assignments: list[str] | None) -> dict[str, Any]:
    found = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise typer.BadParameter(f"expected KEY=VALUE, got {assignment!r}.", param_hint="--set")
        found[key.strip()] = value.strip()
    return found


@app.command()
def run(
    dataset: Annotated[str, typer.Option(help="A data set's name.")] = "colored-mnist",
    method: Annotated[str, typer.Option(help="A method's name.")] = "fedavg",
    preset: Preset = "tutorial",
    seed: int = 0,
    settings: Settings = None,
    out: Out = Path("runs"),
    as_json: Json = False,
) -> None:
    """Train one method on one data set, and score it."""
    given = pairs(settings)
    from fedlib.experiments.plan import make_plan, warn_of_unused
    from fedlib.experiments.run import execute

    plan = make_plan(dataset, method, preset, {"seed": seed} | given)
    warn_of_unused(given, [plan])
    result = execute(plan, out)
    if as_json:
        names = ("dataset", "method", "preset", "metrics", "resumed_from_round", "settings")
        print(json.dumps({"path": str(result.path)} | {n: getattr(result, n) for n in names}))
        return
    for name, value in result.metrics.items():
        print(f"{name:<22}{value:7.2%}")
    print(f"Test set, round {result.selected_round}. {result.caveat or ''}".strip())
    print(result.path)


@app.command()
def tutorial(
    notebooks: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NOTEBOOK]...", help="Numbers, names or files. Default: all."),
    ] = None,
    preset: Preset = "tutorial",
    settings: Settings = None,
    out: Annotated[Path, typer.Option(help="The folder for the pages and their runs.")] = Path(
        "pages"
    ),
) -> None:
    """Execute notebooks of the course with papermill, and render them to HTML."""
    from fedlib.course.pages import make_pages

    make_pages(notebooks or [], {"preset": preset} | pairs(settings), out)


@app.command()
def notebooks(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Copy the course out of the package. A notebook that you have changed is left alone."""
    from fedlib.course.notebooks import copy_course

    for line in copy_course(folder):
        print(line)


def main() -> None:
    """Exit with 2 for a user's mistake and 1 for a run that failed, with no traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="fedlib")
    except Exception as error:
        from data_prep.errors import InputError, RunError

        if not isinstance(error, InputError | RunError | OSError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
