"""A report as the learner reads it, the same in a notebook and in a terminal."""

import textwrap
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import click

from .. import sim
from ..scenario.source import as_code
from ..service import versions
from ..service.program import Program
from ..trace.digest import Digest, digest
from ..trace.outline import outline
from ..trace.problems import plural
from ..trace.steps import Replay
from .checker import MOST_RUNS
from .defences import DEFENCES
from .promises import Exercise
from .verdicts import Report, Verdict

_MARKS = {
    "passed": ("PASS", "green"),
    "failed": ("FAIL", "red"),
    "untested": ("OPEN", "yellow"),
    "not attempted": ("TODO", "blue"),
    "not tried": ("SKIP", "yellow"),
}
WIDTH = 100
MOST_LINES = 14
MOST_UNREACHED, MOST_CRASHES = 8, 2
MOST_DIGESTS = 3  # of one report, since each plays its run again


def overview(report: Report, option: str, runs: int | None) -> str:
    """The verdict, and a line for each promise. The reader asks for more runs with `option`, and asked for `runs`."""
    width = max(len(verdict.promise.name) for verdict in report.verdicts)
    lines = [click.style(repr(report), bold=True)]
    for verdict in report.verdicts:
        mark, colour = _MARKS[verdict.status]
        words = "(Allowed.) " * verdict.allowed + verdict.promise.statement
        statement = f"\n{' ' * (width + 10)}".join(textwrap.wrap(words, WIDTH - width - 10))
        lines.append(f"  {click.style(mark, fg=colour)}  {verdict.promise.name:{width}}  {statement}")
    if report.passed and report.searched:
        more = min(10 * max(report.exercise.runs, runs or 0), MOST_RUNS)
        advice = f" For a longer search, {'add' if runs is None else 'use'} {option}{more}." * (more != runs)
        lines.append(textwrap.fill(f"It survived {plural(report.runs, 'run')}: {_covered(report)}.{advice}", WIDTH))
        if unreached := report.coverage.unreached:
            lines.append(f"No run reached {plural(len(unreached), 'line')} of your code, so the pass says nothing of:")
            lines += [f"  in {place}" for place in unreached[:MOST_UNREACHED]] + ["  ..."] * (
                len(unreached) > MOST_UNREACHED
            )
    told = "".join(verdict.message for verdict in report.verdicts)
    for crash in [crash for crash in report.coverage.crashes if crash not in told][:MOST_CRASHES]:
        lines.append(f"In some runs an exception ended a background task or a thread, and nothing caught it:{crash}")
    notices = [*report.notices, *_on_allowing(report), "" if report.passed else versions.notice(report.versions)]
    return "\n".join([*lines, *(textwrap.fill(text, WIDTH, break_on_hyphens=False) for text in notices if text)])


def _on_allowing(report: Report) -> Iterator[str]:
    for verdict in report.verdicts:
        if (name := verdict.promise.name) in report.exercise.allowed and verdict.status == "passed":
            yield f"{name} is kept, so you need not allow it."
        elif name in report.exercise.allowed and verdict.halt:
            yield f"{name} halted a run, which cannot be allowed, since a halt may hide other failures."


def _covered(report: Report) -> str:
    played, steps = report.coverage, plural(report.coverage.steps, "step")
    parts = [
        (played.examples, plural(played.examples, "example")),
        (played.single_faults, f"{plural(played.single_faults, 'single fault')} at {steps} of your code"),
        (played.sequels, f"{plural(played.sequels, 'long run')} of repeated faults and examples"),
        (played.sampled, plural(played.sampled, "generated scenario")),
    ]
    *first, last = (words for count, words in parts if count)
    return f"{', '.join(first)}{', and ' * bool(first)}{last}"


def worth_explaining(report: Report) -> list[Verdict]:
    """The first failure of each cause, or with none, the first promise that is not kept. Allowed ones come last."""
    unkept = [verdict for verdict in report.in_reach if verdict.status != "passed" and not verdict.allowed]
    failed = [verdict for verdict in unkept if verdict.status == "failed" and verdict.same_as is None]
    return (failed or unkept[:1]) + [verdict for verdict in report.verdicts if verdict.allowed and not verdict.same_as]


def consequences(report: Report, cause: Verdict) -> list[str]:
    """Lines that name the other promises that failed, or were not tried, for the same cause."""
    lines = []
    for status, opening in (("failed", "The same error broke"), ("not tried", "It kept these from being tried:")):
        if names := [v.promise.name for v in report.verdicts if (v.same_as, v.status) == (cause.promise.name, status)]:
            text = f"Also:     {opening} {', '.join(names)}."
            lines += textwrap.wrap(text, WIDTH, subsequent_indent=" " * 10, break_on_hyphens=False)
    return lines


def explanation(verdict: Verdict, service: str | Program | None, *next_steps: str) -> str:
    """`service` is the name by which the reader's code knows the class, or is a program."""
    lines = [textwrap.fill(line, WIDTH, subsequent_indent=" " * 10) for line in verdict.message.splitlines()]
    heading = click.style(f"{verdict.promise.name}: {verdict.outcome}", bold=True)
    return "\n".join(["", heading, *(f"  {line}" for line in [*lines, *next_steps]), *to_paste(verdict, service)])


def to_paste(verdict: Verdict, service: str | Program | None) -> list[str]:
    # A scenario may list a thousand requests or faults, which its story tells better. A slip needs no scenario.
    most = 3 * MOST_LINES if verdict.generated else 0 if verdict.halt else MOST_LINES
    if verdict.scenario and len(code := as_code(verdict.scenario, service)) <= most:
        # The code is not indented, so it runs wherever in its first line's margin a selection begins.
        return ["", "# To play it yourself, paste this into a cell:", *code]
    return []


def defence_step(verdict: Verdict) -> list[str]:
    """For a general rule, in place of a lab's hints."""
    advice, lesson = DEFENCES[verdict.promise.name]
    lines = textwrap.wrap(f"Defence:  {advice}", WIDTH, subsequent_indent=" " * 10, break_on_hyphens=False)
    return [*lines, f"Lesson:   notebooks/{lesson}.ipynb"] if verdict.status == "failed" else []


def replay_step(line: str) -> list[str]:
    """The label stands apart, so that the whole `line` can be copied."""
    return ["Replay:   The next line plays it again, and shows what your class prints.", " " * 10 + line]


def hints(exercise: Exercise, promise: str | None, step: int, call: Callable[..., str]) -> str:
    """The first `step` hints, or with no promise, the choice. `call` words the request for more."""
    if promise is None:
        return "\n".join(["Choose a promise:", *(f"  {call(exercise.name, p.name)}" for p in exercise.promises)])
    texts = exercise.promise(promise).hints
    lines = [
        textwrap.fill(f"Hint {number} of {len(texts)}: {text}", WIDTH, subsequent_indent="  ")
        for number, text in enumerate(texts[:step], 1)
    ]
    return "\n".join([*lines, f"For more: {call(exercise.name, promise, step + 1)}"] if step < len(texts) else lines)


def digest_of(verdict: Verdict, **confinement: Any) -> Digest:
    """Plays a failure again, with its faults and without, or else tells what its records give.

    The options are those of `sim.record`.
    """
    if not (failure := verdict.failure):
        return Digest()
    repeats = not (failure.is_too_long or failure.trace.live)
    if not repeats or not (played := sim.record(failure.trace, failure.selection, **confinement)):
        return digest(failure, Replay(outline(failure.trace, failure.selection), {}), None)
    if not failure.faults:
        return digest(failure, played, None)
    return digest(
        failure, played, sim.record(failure.trace, failure.compared, instead=failure.faultless, **confinement)
    )


def sections(told: Digest) -> list[str]:
    """Its parts, each beside its label. Sentences are wrapped, and the indented code below them is not."""
    lines = []
    for label, part in (("Steps:", told.steps), ("Differs:", told.parting)):
        wrapped = (
            [line] if line[0] == " " else textwrap.wrap(line, WIDTH - 10, subsequent_indent="  ") for line in part
        )
        lines += [f"{label * (number == 0):10}{line}" for number, line in enumerate(chain(*wrapped))]
    return lines
