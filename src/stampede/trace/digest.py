"""A failure as a few lines of text: the steps that matter, and where it parts from the same run without its faults."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import replace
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
_DULLNESS["wait"] = 2
_TOO_DULL = 3
_NO_PARTING = ("fault", "fault ends", "wait", "meanwhile")  # kinds of step that are not compared
_BARE = re.compile(r"(try|else|finally):|pass|[])}]+")  # lines that do nothing themselves
_STEERING = re.compile(r"(if|elif|while|for|except) |(return|raise) ?\w*$")
_UUID = re.compile(r"\b([0-9a-f]{8})(-?[0-9a-f]{4}){6}\b")
_SCRIPT = re.compile(r'^(EVAL ".{24}).{3,}"(?= \d+( |$))')


class Digest(NamedTuple):
    """Each part is lines of text."""

    steps: Sequence[str] = ()
    parting: Sequence[str] = ()


def digest(failure: Failure, played: Replay, faultless: Replay | None) -> Digest:
    if not (steps := list(_tidied(failure, played.steps))):
        return Digest()
    parts = next(_only_in(failure, played, faultless), None) if faultless else None
    told = list(_told(failure, played, _chosen(failure, steps, parts)))
    return Digest(told, list(_parting(failure, parts, played, faultless)) if parts and faultless else ())


def _parting(failure: Failure, parts: Step, played: Replay, faultless: Replay) -> Iterator[str]:
    times = f", which is played {len(failure.faults):,} times" * (len(failure.faults) > 1)
    label = failure.faults[0].fault.label
    yield f'At {parts.time:.3f} s this run parts from the same one without the fault "{label}"{times}.'
    for where, one, other in (("With the fault", played, faultless), ("Without it", faultless, played)):
        step = next((step for step in _only_in(failure, one, other) if step.owner == parts.owner), None)
        shared = {step and step.line, *_lines(other, parts.owner, failure.since)}
        lines = [line for line in _lines(one, parts.owner, failure.since) if line not in shared]
        if step:
            yield from (f"{where}: {step.sentence}", *[f"    {step.line}"] * bool(step.line))
        if lines:
            yield f"{where}, and only then, {parts.owner} goes on to run:"
            yield from (f"    {line}" for line in _shortened(lines))


def _shortened(lines: Sequence[Line]) -> list[str]:
    """Lines that only steer are the first to go, and then the early ones, since code cleans up last."""
    kept = sorted(reversed(lines), key=lambda line: bool(_STEERING.match(line.code)))[:MOST_LINES]
    more = len(lines) - len(kept)
    return [str(line) for line in lines if line in kept] + [f"and {plural(more, 'other line')}"] * bool(more)


def _tidied(failure: Failure, steps: Sequence[Step]) -> Iterator[Step]:
    """A transaction becomes one step, and a request that is ended from outside gets the line at which it stood."""
    stopped = {lane_of(r.number, r.worker) for r in failure.followed if r.outcome in ("cancelled", "lost", "timed out")}
    standing: dict[str, Line] = {}
    queued: dict[Hashable, list[str]] = defaultdict(list)
    for step in steps:
        standing |= {position.lane: position.lines[-1] for position in step.positions}
        if step.command.startswith("SCRIPT LOAD") or "No matching script" in step.reply:
            continue  # redis-py loads a script by itself, and tries again
        if step.reply == "QUEUED" or (step.command, step.reply) == ("MULTI", "OK"):
            queued[step.lane].append(step.command)
        elif step.command == "EXEC" and step.reply:
            yield replace(step, command="; ".join([*queued.pop(step.lane, ()), "EXEC"]))
        else:
            yield (
                replace(step, line=standing.get(step.lane)) if step.kind == "bad end" and step.lane in stopped else step
            )


def _shape(step: Step) -> Hashable:
    """The same for steps that differ only in their times, ids and values. One with no lane keeps its key or product."""
    words = re.sub(r"\S*\d\S*( m?s\b)?" if step.lane else r"request \d+", "", step.sentence)
    return step.kind, step.line, words * (step.kind != "end")


def _only_in(failure: Failure, one: Replay, other: Replay) -> Iterator[Step]:
    """The steps after the fault that their lane does not take in the other run, however often it polls there."""
    known = {(step.lane, _shape(step)) for step in _tidied(failure, other.steps) if step.time >= failure.since}
    for step in _tidied(failure, one.steps):
        compared = failure.since <= step.time <= failure.selection.lines_until
        if compared and step.kind not in _NO_PARTING and (step.lane, _shape(step)) not in known:
            yield step


def _lines(replay: Replay, owner: str, start: float, end: float = math.inf) -> list[Line]:
    ran = (line for (who, line), time in replay.last_run.items() if who == owner and start <= time <= end)
    return [line for line in ran if not _BARE.fullmatch(line.code)]


def _chosen(failure: Failure, steps: Sequence[Step], parts: Step | None) -> list[Sequence[Step]]:
    """Each chosen step, followed by those that repeat it."""
    breaking, culprit = failure.breaking(steps), failure.culprit
    if culprit and culprit.outcome == "ok" and not culprit.stale:  # then its query was late, or one too many
        own = (n for n, step in enumerate(steps) if step.owner == steps[breaking].owner)
        breaking = min(breaking, next((n for n in own if steps[n].kind.startswith("query")), breaking))
    fault = [n for n, step in enumerate(steps) if step.kind == "fault" and step.time >= failure.since][:1]
    anchors = {breaking, *fault, *(n for n, step in enumerate(steps) if step == parts)}
    main = {*(steps[n].owner for n in anchors), *(lane_of(r.number, r.worker) for r in [failure.struck] if r)} - {""}
    groups: dict[Hashable, list[int]] = defaultdict(list)
    users: dict[str, set[str]] = {key: set() for step in steps for key in step.keys or ()}
    for n, step in enumerate(steps):
        stage = sum(n >= anchor for anchor in anchors) if step.owner in main or not step.lane else 0
        groups[step.lane, _shape(step), stage].append(n)
        for key in _named(step, users):
            users[key].add(step.owner)
    alike: Counter[Hashable] = Counter()

    def dullness(group: list[int]) -> int:
        step, repeated = steps[group[0]], len(group) > 1
        if step.kind == "task ends" and step.line:  # it raised
            return 0
        if step.kind in ("wait", "task ends") and repeated:
            return _TOO_DULL
        dull = _DULLNESS.get(step.kind, 0) + (group[0] > breaking and not repeated)
        if step.owner in main:
            return dull
        alike[kind := _shape(step) if step.lane else step.kind] += 1
        aside = step.command or step.owner.startswith("worker")
        private = bool(aside) and not any(users[key] - {step.owner} for key in _named(step, users))
        return dull + 2 * private + max(0, alike[kind] - ALIKE)

    nearest = sorted(groups.values(), key=lambda group: min(abs(group[0] - anchor) for anchor in anchors))
    ranked = sorted(((-1 if group[0] in anchors else dullness(group), group) for group in nearest), key=itemgetter(0))
    return [[steps[n] for n in group] for group in sorted(g for dull, g in ranked[:MOST_STEPS] if dull < _TOO_DULL)]


def _named(step: Step, keys: Container[str]) -> list[str]:
    return [word for word in dict.fromkeys(step.command.replace(";", " ").split()) if word in keys]


def _told(failure: Failure, played: Replay, groups: Sequence[Sequence[Step]]) -> Iterator[str]:
    culprit = failure.culprit and lane_of(failure.culprit.number, failure.culprit.worker)
    shown: set[Hashable] = set()  # the lines of each lane, and the values of each key
    for step, *again in groups:
        lines = [step.line] if step.line and step.kind not in ("wait", "switch") else []
        if step.kind in ("end", "bad end") and not lines:  # what decided the answer need not be a step
            lines = _lines(played, step.owner, step.time, step.time)[-MOST_LINES if step.lane == culprit else -1 :]
        elif step.kind == "query" and step.owner == culprit:  # nor what let it through
            lines = _lines(played, step.owner, step.time, step.time)[-4:] or lines
        details = [str(line) for line in lines if (step.lane, line) not in shown or step.kind == "bad end"]
        shown.update((step.lane, line) for line in lines)
        if step.command:
            command = _SCRIPT.sub(r'\1…"', step.command)
            details.append(_cut(command, 120) + f" -> {_cut(step.reply, 60)}" * bool(step.reply))
        for key in _named(step, step.keys or ()) if step.reply else ():
            value, left = (step.keys or {})[key].value, step.ttl(key)
            if f" {value} " not in f"{step.command} {step.reply} " and (key, value) not in shown:
                lasting = "with no TTL" if left == math.inf else f"for {duration(left)} more"
                details.append(f"{key} now holds {_cut(value, 100)}, {lasting}")
                shown.add((key, value))
        repeats = f" ({len(again):,} more like it, until {again[-1].time:.3f} s)" if again else ""
        yield f"{step.time:.3f} s  {step.sentence}{repeats}"
        yield from (f"    {detail}" for detail in details)


def _cut(text: str, most: int) -> str:
    """Leaves out words in the middle, since a command ends with its TTL and a collection with its size."""
    if len(text := _UUID.sub(r"\1…", text)) <= most:
        return text
    head, tail = text[: most - 20], text[-20:]
    return f"{head.rpartition(' ')[0] or head} … {tail.partition(' ')[2]}".rstrip()
