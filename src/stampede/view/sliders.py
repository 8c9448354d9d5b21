"""Sliders that run an experiment again on release and redraw its chart.

A run takes place on a thread, so that the kernel stays free to hear the next move or the Stop button.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets as widgets

from ..errors import StampedeError
from ..run.progress import Progress, Watcher, watcher
from ..service import tracebacks
from ..trace import Trace
from . import controls, interrupts
from .charts import Redrawer, chart
from .picture import Picture, show
from .saved_chart import Chart, SavedChart, preformatted

Experiment = Callable[..., Trace | Mapping[str, Trace] | Picture]
WIDGET = "application/vnd.jupyter.widget-view+json"
STALE = "stampede-stale"
_FADED = "{ opacity: 0.25; filter: grayscale(1); }"
# The sliders stand two abreast, and the progress bar lies over the chart, so that all fits on a projector.
_LAYOUT = """
.stampede-explorer.widget-box {
    display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)); max-width: 910px;
}
.stampede-explorer > :not(.stampede-slider) { grid-column: 1 / -1; }
.stampede-explorer > .stampede-busy { height: 0; margin: 0; overflow: visible; justify-content: center; z-index: 1; }
.stampede-busy > * { top: 120px; position: relative; }
.stampede-explorer > .widget-html:has(.widget-html-content:empty) { display: none; }
"""


class _Stopped(BaseException):
    pass


class _Run(Watcher):
    """One run of the experiment, watched from the widgets."""

    def __init__(self, report: Progress) -> None:
        self.stopped = False
        self.notes: list[str] = []
        self._report, self._began = report, time.monotonic()

    @contextmanager
    def progress(self, name: str) -> Iterator[Progress]:
        self.advance(0)
        yield self.advance

    def advance(self, done: float) -> None:
        if self.stopped:
            raise _Stopped
        if time.monotonic() - self._began > 0.5:
            self._report(done)

    def tell(self, text: str) -> None:
        self.notes.append(text)


class Explorer:
    def __init__(self, experiment: Experiment, choices: Mapping[str, Sequence[Any]]) -> None:
        self.experiment = experiment
        self.sliders = {name: controls.slider_for(experiment, name, values) for name, values in choices.items()}
        self.rows = {name: controls.SliderRow(slider) for name, slider in self.sliders.items()}
        self.bar = widgets.FloatProgress(max=1.0)
        self.stop_button = widgets.Button(description="Stop")
        self.busy = widgets.HBox([self.bar, self.stop_button], layout={"visibility": "hidden"}).add_class(
            "stampede-busy"
        )
        self.status = widgets.HTML()  # why the latest run drew nothing
        self.image = widgets.Image(format="png", layout={"max_width": "100%", "width": "900px"})
        self.image.add_class(f"stampede-{self.image.model_id}")
        self.words = widgets.HTML()
        self.result = widgets.VBox([self.image, self.words]).add_class("stampede-result")
        self.redrawer = Redrawer()
        self._saved = SavedChart()
        self._style = widgets.HTML(layout={"display": "none"})
        rows = [row.box for row in self.rows.values()]
        self.box = widgets.VBox([self._style, *rows, self.busy, self.status, self.result])
        self.box.add_class("stampede-explorer")
        self._run = _Run(self._show_progress)
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()  # a run must not show its result once a move has replaced it
        self._chart: Chart | None = None
        for slider in self.sliders.values():
            slider.observe(self._moved, "value")
        self.stop_button.on_click(lambda button: self.stop())
        interrupts.stop_on_interrupt(self)

    def picture(self, **settings: Any) -> Picture:
        """Run the experiment with the sliders' values, or with others in their place."""
        result = self.experiment(**{name: slider.value for name, slider in self.sliders.items()} | settings)
        if not isinstance(result, Picture | Trace | Mapping):
            raise StampedeError("The experiment must return what simulate, compare, chart or timeline returns.")
        return result if isinstance(result, Picture) else chart(result)

    def wait(self) -> None:
        """Return once the latest move has been drawn."""
        if self._thread:
            self._thread.join()

    def stop(self) -> None:
        """End the run that is under way, if there is one."""
        self._run.stopped = True

    def _ipython_display_(self) -> None:
        if self._chart is None:
            notes = _Notes()
            token = watcher.set(notes)
            try:
                self._chart = self._draw(notes.told)
            finally:
                watcher.reset(token)
            self._show(self._chart)
        show({WIDGET: self.box._repr_mimebundle_()[WIDGET]}, self._chart.title)
        self._saved.display(self._chart)

    def _moved(self, change: object) -> None:
        with self._lock:
            self._run.stopped = True
            self._run = _Run(self._show_progress)
            self.result.add_class(STALE)
            self.status.value = ""
            self._thread = threading.Thread(target=self._redraw, args=(self._run, self._thread), daemon=True)
            self._thread.start()

    def _redraw(self, run: _Run, earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join()
        watcher.set(run)
        outcome: Chart | str
        try:
            run.advance(0)
            outcome = self._draw(run.notes)
        except _Stopped:
            outcome = "Stopped. Move a slider to run again."
        except StampedeError as error:
            outcome = str(error)
        except Exception as error:
            outcome = f"The experiment raised:{tracebacks.describe(error, tracebacks.is_learners)}"
        finally:
            self.busy.layout.visibility = "hidden"
        with self._lock:
            if run is not self._run:
                return
            if isinstance(outcome, Chart):
                self._show(outcome)
            else:
                self.status.value = preformatted(outcome)

    def _draw(self, notes: list[str]) -> Chart:
        """`notes` is the list that the current watcher fills during the run."""
        settings = ", ".join(f"{slider.description} = {slider.label}" for slider in self.sliders.values())
        picture = self.picture()
        words = "\n\n".join(filter(None, [picture.text, *notes]))
        return Chart(self.redrawer.png(picture), picture.title, words, settings)

    def _show_progress(self, done: float) -> None:
        self.bar.value = done
        self.busy.layout.visibility = "visible"

    def _show(self, chart: Chart) -> None:
        self._chart = chart
        self._saved.update(chart)
        self.image.value, self.words.value = chart.png, preformatted(chart.words)
        # The browser itself fades the chart of a handle that has moved: during a drag, or when no kernel hears of it.
        stale = [f".{STALE}", *(f"{row.once_moved()} ~ .stampede-result" for row in self.rows.values())]
        styles = [controls.STYLE, _LAYOUT, self._fit(chart), self._saved.hiding_style, ", ".join(stale), _FADED]
        self._style.value = f"<style>{' '.join(styles)}</style>"
        self.result.remove_class(STALE)

    def _fit(self, chart: Chart) -> str:
        """In a low window the chart shrinks, to leave room for JupyterLab's bars, the sliders and the table."""
        others = 140 + 32 * math.ceil(len(self.rows) / 2) + 17 * min(8, len(chart.words.splitlines()))
        look = f"max-height: max(280px, 100vh - {others}px); object-fit: contain; object-position: left;"
        return f".stampede-{self.image.model_id} {{ {look} }}"


class _Notes(Watcher):
    """The usual progress bar, with the problems kept for the widget."""

    def __init__(self) -> None:
        self.told: list[str] = []

    def tell(self, text: str) -> None:
        self.told.append(text)


def explore(experiment: Experiment, **choices: Sequence[Any]) -> Explorer:
    """A slider for each named parameter of `experiment`, over the values given, starting at its default."""
    if not callable(experiment):
        raise StampedeError("explore takes a function, with no brackets after it, and then its sliders.")
    return Explorer(experiment, choices)
