"""A figure that follows some controls, and stays as a still picture where there is no kernel."""

import base64
import html
import io
from collections.abc import Callable
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt
from IPython.display import display

LIVE = "application/vnd.jupyter.widget-view+json"


def explore(draw: Callable[..., Any], **controls: ipywidgets.ValueWidget) -> None:
    """Show the figure that `draw` makes from the controls' values, anew whenever one changes."""
    picture, message = ipywidgets.Image(format="png"), ipywidgets.HTML()
    picture.layout.max_width, picture.layout.align_self = "100%", "flex-start"

    def update(_: Any = None) -> None:
        file = io.BytesIO()
        try:
            draw(**{name: control.value for name, control in controls.items()})
            plt.savefig(file, format="png", bbox_inches="tight", dpi=90)
            picture.value, message.value = file.getvalue(), ""
        except Exception as error:  # raised from here, it would show only in Jupyter's log
            if not picture.value:
                raise
            message.value = f"<b>{html.escape(str(error))}</b>"
        finally:
            plt.close()

    for name, control in controls.items():
        control.description = control.description or name
        if control.has_trait("continuous_update"):
            control.continuous_update = False
        control.observe(update, "value")
    update()
    box = ipywidgets.VBox([*controls.values(), message, picture])
    live = {"model_id": box.model_id, "version_major": 2, "version_minor": 0}
    display({LIVE: live, "image/png": base64.b64encode(picture.value).decode()}, raw=True)


def make_still(notebook: Any) -> None:
    """Keep only the pictures: a stored control has no kernel, and would show as an error."""
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if "image/png" in output.get("data", {}):
                output.data.pop(LIVE, None)
