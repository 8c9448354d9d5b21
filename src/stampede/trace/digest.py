"""A failure as a few lines of text: the steps that matter, and where it parts from the same run without its faults."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from .narration import duration
from .problems import plural
from .selection import Failure
from .steps import Line, Replay, Step, lane_of

MOST_STEPS = 14
MOST_LINES = 6  # in one list of the learner's lines
ALIKE = 2  # steps of other lanes that are the same; each further one is duller

# The higher its dullness, the less a step tells. At _TOO_DULL it is left out even if there is room.
_DULLNESS = dict.fromkeys(
    ["arrival", "end", "read: nothing", "query ends", "task ends", "fault ends", "mark", "meanwhile"], 1
)
_DULLNESS |= {"wait": 2, "expiry": -1, "gives up": -1}
_TOO_DULL = 3
_NO_PARTING = ("fault", "fault ends", "wait", "meanwhile")  # kinds of step that are not compared
_BARE = re.compile(r"(try|else|finally):|pass|[])}]+|(async )?def .*")  # lines that do nothing themselves
_STEERING = re.compile(r"(if|elif|while|for|except) |(return|raise) ?\w*$")
_HOLDER = re.compile(r"(?:but|which|what) (\w+ \d+)")  # or writer, of a key
_MORE = re.compile(r"… \([\d,]+ more\)(.?)$")
_UUID = re.compile(r"\b([0-9a-f]{8})(-?[0-9a-f]{4}){6}\b")
_SCRIPT = re.compile(r'^(EVAL ".{24}).{3,}"(?= \d+( |$))')


class Digest(NamedTuple):
    """Each part is lines of text."""

    steps: Sequence[str] = ()
    parting: Sequence[str] = ()


def digest(failure: Failure, played: Replay, faultless: Replay | None) -> Digest:
    if not (steps := list(_tidied(played.steps))):
        return Digest()
    parts = next(_only_in(failure, played, faultless), None) if faultless else None
    told = list(_told(failure, _chosen(failure, steps, parts)))
    return Digest(told, list(_parting(failure, parts, played, faultless)) if parts and faultless else ())


def _parting(failure: Failure, parts: Step, played: Replay, faultless: Replay) -> Iterator[str]:
    times = f", which is played {len(failure.faults):,} times" * (len(failure.faults) > 1)
    label = failure.faults[0].fault.label
    yield f'This run parts from the same one without the fault "{label}"{times}.'
    sides = ("With the fault", played, faultless), ("Without it", faultless, played)
    shown: set[Line | None] = set()

    def own_lines(owner: str, where: str, one: Replay, other: Replay) -> Iterator[str]:
        shared = {*shown, *_lines(other, owner, failure.since)}
        if lines := [line for line in _lines(one, owner, failure.since) if line not in shared]:
            shown.update(lines)
            yield f"{where}, and only then, {owner} goes on to run:"
            yield from (f"    {line}" for line in _shortened(lines))

    for where, one, other in sides:
        if step := next((step for step in _only_in(failure, one, other) if step.owner == parts.owner), None):
            shown.add(step.line)
            yield from (f"{where}, at {step.time:.3f} s: {step.sentence}", *[f"    {step.line}"] * bool(step.line))
        yield from own_lines(parts.owner, where, one, other)
    # The harm may be done by a third party, such as the request that frees a permit. The steps tell of the culprit.
    others = {owner for owner, _ in faultless.last_run} - {parts.owner, failure.lane}
    for owner in dict.fromkeys(owner for owner, _ in played.last_run if owner in others):
        if with_fault := list(own_lines(owner, *sides[0])):
            yield from (*with_fault, *own_lines(owner, *sides[1]))
            return


def _shortened(lines: Sequence[Line]) -> list[str]:
    """Lines that only steer are the first to go, and then the early ones, since code cleans up last."""
    kept = sorted(reversed(lines), key=lambda line: bool(_STEERING.match(line.code)))[:MOST_LINES]
    more = len(lines) - len(kept)
    return [str(line) for line in lines if line in kept] + [f"and {plural(more, 'other line')}"] * bool(more)


def _tidied(steps: Sequence[Step]) -> Iterator[Step]:
    """A transaction becomes one step, and a request that is ended from outside gets the line at which it stood.

    A task that ends as soon as its command or query has failed "gives up".
    """
    standing: dict[str, Line] = {}
    failed: dict[str, float] = {}
    queued: dict[Hashable, list[str]] = defaultdict(list)
    for step in steps:
        standing |= {position.lane: position.lines[-1] for position in step.positions}
        if step.command.startswith("SCRIPT LOAD") or "No matching script" in step.reply:
            continue  # redis-py loads a script by itself, and tries again
        if step.kind in ("never ran", "rejected") or (step.kind, step.outcome) == ("query ends", "failed"):
            failed[step.lane] = step.time
        if step.kind == "task ends" and failed.get(step.lane) == step.time:
            yield replace(step, kind="gives up")
        elif step.reply == "QUEUED" or (step.command, step.reply) == ("MULTI", "OK"):
            queued[step.lane].append(step.command)
        elif step.command == "EXEC" and step.reply:
            yield replace(step, command="; ".join([*queued.pop(step.lane, ()), "EXEC"]))
        elif step.outcome in ("timed out", "cancelled", "lost"):
            yield replace(step, line=standing.get(step.lane))
        else:
            yield step


def _shape(step: Step) -> Hashable:
    """The same for steps that differ only in their times, ids and values. One with no lane keeps its key or product."""
    words = re.sub(r"\S*\d\S*( m?s\b)?" if step.lane else r"request \d+", "", step.sentence)
    return step.kind, step.line, words * (step.kind != "end")


def _only_in(failure: Failure, one: Replay, other: Replay) -> Iterator[Step]:
    """The steps after the fault that their lane does not take in the other run, however often it polls there."""
    known = {(step.lane, _shape(step)) for step in _tidied(other.steps) if step.time >= failure.since}
    for step in _tidied(one.steps):
        compared = failure.since <= step.time <= failure.selection.lines_until
        if compared and step.kind not in _NO_PARTING and (step.lane, _shape(step)) not in known:
            yield step


def _lines(replay: Replay, owner: str, start: float) -> list[Line]:
    return _telling(owner, (line for (who, line), time in replay.last_run.items() if who == owner and time >= start))


def _telling(owner: str, lines: Iterable[Line]) -> list[Line]:
    """Without bare lines, and without the constructors that a worker runs as it starts."""
    kept = (line for line in lines if not _BARE.fullmatch(line.code))
    return [line for line in kept if not (owner.startswith("worker") and line.function.name.endswith(".__init__"))]


def _long_wait(failure: Failure, steps: Sequence[Step]) -> Iterator[int]:
    """The place of the wait in which the culprit spent most of its time, if there is one."""
    half = failure.culprit.latency / 2 if failure.culprit else math.inf
    for n, following in pairwise(n for n, step in enumerate(steps) if step.lane == failure.lane):
        if steps[n].kind == "wait" and steps[following].time - steps[n].time > half:
            yield n


def _last_writes(steps: Sequence[Step], owner: str) -> set[int]:
    """For each key that `owner` uses, the place of the command with which somebody else had last changed it."""
    latest: dict[str, int] = {}
    met: dict[str, int] = {}
    for n, (before, step) in enumerate(pairwise(steps), 1):
        old, new = before.keys or {}, step.keys or {}
        if step.owner == owner:
            met |= {key: latest[key] for key in _named(step, latest)}
        else:
            latest |= {key: n for key in _named(step, old | new) if old.get(key) != new.get(key)}
    return set(met.values())


def _chosen(failure: Failure, steps: Sequence[Step], parts: Step | None) -> list[Sequence[Step]]:
    """Each chosen step, followed by those that repeat it."""
    breaking, culprit = failure.breaking(steps), failure.culprit
    if culprit and culprit.outcome == "ok" and not culprit.stale:  # then its query was late, or one too many
        own = (n for n, step in enumerate(steps) if step.owner == steps[breaking].owner)
        breaking = min(breaking, next((n for n in own if steps[n].kind.startswith("query")), breaking))
    fault = [n for n, step in enumerate(steps) if step.kind == "fault" and step.time >= failure.since][:1]
    anchors = {breaking, *fault, *_long_wait(failure, steps), *(n for n, step in enumerate(steps) if step == parts)}
    main = {*(steps[n].owner for n in anchors), *(lane_of(r.number, r.worker) for r in [failure.struck] if r)} - {""}
    groups: dict[Hashable, list[int]] = defaultdict(list)
    users: dict[str, set[str]] = {key: set() for step in steps for key in step.keys or ()}
    for n, step in enumerate(steps):
        stage = sum(n >= anchor for anchor in anchors) if step.owner in main or not step.lane else 0
        groups[step.lane, _shape(step), stage, *_HOLDER.findall(step.sentence)].append(n)
        for key in _named(step, users):
            users[key].add(step.owner)
    alike: Counter[Hashable] = Counter()
    causes = _last_writes(steps[: breaking + 1], steps[breaking].owner)

    def dullness(group: list[int]) -> int:
        step, repeated = steps[group[0]], len(group) > 1
        if step.kind == "task ends" and step.line:  # it raised
            return 0
        if group[0] in causes:
            return -1
        if step.kind in ("wait", "task ends") and repeated:
            return _TOO_DULL
        leads_there = step.command and group[0] <= breaking
        if step.lane == failure.lane and not repeated and (leads_there or step.kind in ("write", "end")):
            return -1
        dull = _DULLNESS.get(step.kind, 0)
        if group[0] > breaking and not repeated:
            dull = max(dull, 0) + 1
        if step.owner in main:
            return dull
        alike[kind := _shape(step) if step.lane else step.kind] += 1
        aside = step.command or step.owner.startswith("worker")
        private = bool(aside) and not any(users[key] - {step.owner} for key in _named(step, users))
        return dull + 2 * private + max(0, alike[kind] - ALIKE)

    nearest = sorted(groups.values(), key=lambda group: min(abs(group[0] - anchor) for anchor in anchors))
    ranked = sorted(((-2 if group[0] in anchors else dullness(group), group) for group in nearest), key=itemgetter(0))
    return [[steps[n] for n in group] for group in sorted(g for dull, g in ranked[:MOST_STEPS] if dull < _TOO_DULL)]


def _named(step: Step, keys: Container[str]) -> list[str]:
    return [word for word in dict.fromkeys(step.command.replace(";", " ").split()) if word in keys]


def _told(failure: Failure, groups: Sequence[Sequence[Step]]) -> Iterator[str]:
    shown: set[Hashable] = set()  # the lines of each lane, and the values of each key
    for step, *again in groups:
        ran = _telling(step.owner, step.ran)
        lines = [step.line] if step.line else ran[-1:]
        before = []
        if step.owner == failure.lane or step.kind == "gives up":  # what decided its way need not be a step
            before = [line for line in ran if line not in lines and (step.lane, line) not in shown]
        known = step.kind in ("wait", "switch") or all((step.lane, line) in shown for line in lines)
        details = [
            str(line) for line in [*before, *lines][-MOST_LINES:] if before or not known or step.kind == "bad end"
        ]
        shown.update((step.lane, line) for line in (*before, *lines))
        if step.command:
            command = _SCRIPT.sub(r'\1…"', step.command)
            details.append(_cut(command, 120) + f" -> {_cut(step.reply, 60)}" * bool(step.reply))
        for key in _named(step, step.keys or ()) if step.reply else ():
            value, left = (step.keys or {})[key].value, step.ttl(key)
            if f" {value} " not in f"{step.command} {step.reply} " and (key, value) not in shown:
                lasting = "with no TTL" if left == math.inf else f"for {duration(left)} more"
                details.append(f"{key} now holds {_cut(value, 100) or 'an empty string'}, {lasting}")
                shown.add((key, value))
        repeats = f" ({len(again):,} more like it, until {again[-1].time:.3f} s)" if again else ""
        yield f"{step.time:.3f} s  {step.sentence}{repeats}"
        yield from (f"    {detail}" for detail in details)


def _cut(text: str, most: int) -> str:
    """Leaves out whole words or items in the middle, since a command ends with its TTL."""
    if len(text := _UUID.sub(r"\1…", text)) <= most:
        return text
    between = ", " if text[0] in "[{" else " "
    head = text[: most - 30].rpartition(between)[0] or text[: most - 30]
    if more := _MORE.search(text):  # its count would no longer be true
        return f"{head}{between}…{more[1]}"
    return between.join(filter(None, [head, "…", text[-30:].partition(between)[2]]))
