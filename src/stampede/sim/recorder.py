"""Plays a run again, and looks at a few of its requests after each step of the loop.

A simulation is repeatable, so an ordinary run records none of this. The recorder must change nothing that it sees.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from contextvars import Context
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from types import FrameType
from typing import Any

from ..run.threads import CALLER, REQUEST
from ..scenario import Scenario, faults
from ..service import tracebacks
from ..service.interface import Service
from ..trace import Command, Incident, Query, narration
from ..trace.outline import as_text
from ..trace.records import Outcome
from ..trace.replies import QUEUED
from ..trace.steps import Line, Position, Replay, Selection, Step, folded, in_force, lane_of, lasts_until
from . import threads
from .loop import MACHINE
from .redis import display
from .redis.link import LONGEST, Link
from .redis.watched import SHOWN, WatchedKeys
from .simulation import Simulation
from .source import Sources
from .tracing import each_line

MOST_STEPS = 8_000  # before they are folded; at most half of them come after the selection's focus
MOST_TASKS = 50  # of the oldest, and of the newest, whose lines a step has
_BLOCKING = ("BL", "BR", "BZ", "XREAD", "WAIT")


@dataclass
class _Task:
    lane: str
    worker: int
    background: bool  # a request created it
    position: Position
    name: str = ""  # the subject of its sentences, once it has stood at a line of the learner's
    awaited: "_Sent | None" = None  # its latest command, until it runs again
    waited: Step | None = None  # its latest wait for anything else
    interrupted: Step | None = None  # until its thread goes on
    ran: dict[Line, None] = field(default_factory=dict)  # the latest last

    @property
    def who(self) -> str:
        return self.name or self.lane

    @property
    def line(self) -> Line | None:
        return self.position.lines[-1] if self.position.lines else None


@dataclass
class _Sent:
    command: Command
    fields: Sequence[bytes]
    task: _Task | None  # None if it belongs to other traffic
    link: Link
    cancellations: int = 0  # of its task, when it was sent
    step: Step | None = None  # that tells of its sending; dropped if it runs in the usual time
    reply: str = ""
    refused: bool = False
    line: Line | None = None  # that sent it


def _acting(task: Any, caller: asyncio.Task[Any] | None) -> Any:
    """A pool's thread is shown as the call that it serves, or in a lane of its own once that call was cancelled."""
    return caller if caller and not caller.done() else task


class _RecordedLink(Link):
    def __init__(self, recorder: "Recorder", *args: Any) -> None:
        super().__init__(*args)
        self._recorder = recorder

    def record(self, name: str, key: Any, payload: Any, database: int = 0) -> Command:
        command = super().record(name, key, payload)
        self._recorder.sent(self, command, [b"GET", payload] if type(payload) is bytes else payload, database)
        return command

    def ran(self, command: Command, reply: object, database: int = 0) -> None:
        super().ran(command, reply)
        self._recorder.ran(command, reply, database)


class Recorder:
    def __init__(self, service: Service, scenario: Scenario, selection: Selection) -> None:
        self.simulation = Simulation(service, scenario, partial(_RecordedLink, self))
        network = self.simulation.network
        self._run, self._loop, self._selection = self.simulation.run, network.link(0).loop, selection
        self.simulation.observe(self._after_step)
        self._keys = WatchedKeys(network.servers, self._loop, self._loop.wall_time() - selection.launched)
        self._keys.watch(selection.keys)
        network.on_eviction = self._evicted
        self._sources = Sources()
        self._usual = LONGEST * scenario.round_trip  # the most that a healthy link takes
        self._followed = set(selection.requests)
        self._to_come, self._open = deque(sorted(self._followed)), list[int]()
        self._tasks: dict[asyncio.Task[Any], _Task] = {}
        self._sent: dict[int, _Sent] = {}  # by the id of the command, until it has run
        self._just_sent: list[_Sent] = []
        self._queries: list[tuple[Query, str, str, Line | None, list[int | None]]] = []  # last, the version read
        self._incidents: list[Incident] = []  # those that last, until they end
        self._queries_seen = self._incidents_seen = self._marks_seen = self._after_focus = 0
        self._steps: deque[Step] = deque(maxlen=MOST_STEPS)
        self._just_run: list[tuple[int | None, tracebacks.Place]] = []  # with the request that ran the line
        self._last_run: dict[tuple[str, tracebacks.Place], float] = {}
        self.listening, self._listens = ExitStack(), False  # to the lines that run; close it after the run

    def replay(self) -> Replay:
        """Arrivals are worded last, since a request in the queue that sync workers share has no worker yet."""
        followed = (request for request in self._run.requests if request.number in self._followed)
        arrivals = {lane_of(request.number, request.worker): narration.arrives(request) for request in followed}
        steps = [replace(s, sentence=arrivals[s.lane]) if s.kind == "arrival" else s for s in self._steps]
        ran = {
            (lane, line): at for (lane, place), at in self._last_run.items() for line in self._sources.lines([place])
        }
        return Replay(steps if self._selection.for_digest else folded(steps), ran)

    @property
    def _now(self) -> float:
        """On the scenario's clock, which the loop's becomes only when all workers have started."""
        return self._loop.now + (0 if self._run.launched else self._selection.launched)

    @property
    def _within(self) -> bool:
        return self._selection.start <= self._now <= self._selection.end

    def _lane(self, request: int | None, worker: int) -> str:
        """Empty for what is not shown."""
        return lane_of(request, worker) if (self._within if request is None else request in self._followed) else ""

    def _add(
        self,
        kind: str,
        lane: str,
        sentence: str,
        command: str = "",
        reply: str = "",
        at: float | None = None,
        line: Line | None = None,
        by: _Task | None = None,
        outcome: Outcome | None = None,
    ) -> Step:
        time, (keys, more_keys) = self._now if at is None else at, self._keys.shown()
        tasks = chain(islice(self._tasks.values(), MOST_TASKS), islice(reversed(self._tasks.values()), MOST_TASKS))
        positions = tuple(dict.fromkeys(task.position for task in tasks if task.position.lines))
        rows = tuple(map(self._row, self._selection.products))
        held = tuple(dict.fromkeys(incident.label for incident in self._incidents))
        ran = tuple(by.ran) if by else ()
        step = Step(
            time, kind, lane, sentence, command, reply, positions, keys, more_keys, rows, held, line, ran, outcome
        )
        self._after_focus += time > self._selection.focus
        if self._after_focus <= MOST_STEPS / 2:
            self._steps.append(step)
        return step

    def _drop(self, step: Step | None) -> None:
        for back, other in enumerate(reversed(self._steps), 1):
            if other is step:
                del self._steps[-back]
                self._after_focus -= other.time > self._selection.focus
                return

    def _row(self, product: int) -> str:
        row = self._run.oracle.row(product)
        return f"product {product}: " + (
            f"version {row['version']}, price {row['price']}" if row else "no such product"
        )

    def _version(self, product: int | None) -> int | None:
        return row["version"] if product is not None and (row := self._run.oracle.row(product)) else None

    def _task(self, task: Any, request: int | None, worker: int) -> _Task | None:
        if not isinstance(task, asyncio.Task):
            return None
        # A thread serves many requests in turn.
        known = task in self._tasks and self._tasks[task].lane.partition("'")[0] == lane_of(request, worker)
        if not known:
            self._tasks.pop(task, None)
        if not known and (request is None or request in self._followed):
            lane, background = lane_of(request, worker), request is not None and task in self._loop.tasks
            self._tasks[task] = _Task(lane, worker, background, Position(lane, ()))
        return self._tasks.get(task)

    # Commands.

    def sent(self, link: Link, command: Command, fields: Sequence[bytes], database: int) -> None:
        self._expire_keys()
        sent = self._sent[id(command)] = _Sent(command, fields, None, link)
        if self._lane(command.request, command.worker) and (
            running := _acting(asyncio.current_task(self._loop), CALLER.get())
        ):
            sent.task, sent.cancellations = self._task(running, command.request, command.worker), running.cancelling()
            # The workers' own commands must not crowd out the keys of the requests.
            if command.request is not None or not self._followed or len(self._keys) < SHOWN / 2:
                self._keys.watch(self._keys.labels(link.server.name, database, display.keys_of(fields)))
            self._just_sent.append(sent)

    def ran(self, command: Command, reply: object, database: int) -> None:
        self._expire_keys()
        sent, lane = self._sent.pop(id(command)), lane_of(command.request, command.worker)
        keys = self._keys.labels(sent.link.server.name, database, display.keys_of(sent.fields))
        holder = self._keys.writer(keys[0]) if keys else ""
        if not sent.task:
            self._keys.disown(keys)
        changes = self._keys.refresh(lane, None if sent.task or command.name == "EXEC" else keys)
        if not sent.task and not (changes and self._within and self._selection.others):
            return
        who = sent.task.who if sent.task else lane
        if self._loop.now - command.sent <= self._usual:
            self._drop(sent.step)
        if reply is QUEUED:
            kind, told, sent.reply = "other command", narration.is_queued(who, command), "QUEUED"
        elif reply is None and command.name.startswith(_BLOCKING):
            kind, told = "other command", narration.blocks(who, command)
        else:
            names, timed = list(map(as_text, keys)), replace(command, ran=self._now)
            known = changes if changes or all(each in self._keys for each in keys) else None
            kind, told = narration.kind_of(command), narration.runs(who, timed, names, known, holder)
            sent.reply = display.reply(reply)
        if sent.task:
            self._add(
                kind, sent.task.lane, told, display.command(sent.fields), sent.reply, line=sent.line, by=sent.task
            )
        else:
            self._add(
                "meanwhile", "", f"Meanwhile, {told[0].lower()}{told[1:]}", display.command(sent.fields), sent.reply
            )

    def _evicted(self, server: str, database: int, name: bytes) -> None:
        [key] = self._keys.labels(server, database, [name])
        holder = self._keys.writer(key)
        if self._keys.refresh("", [key]) and self._within:
            whose = f", which {holder} set," if holder else ""
            self._add("expiry", "", f"Redis is over its memory limit, and evicts {as_text(key)}{whose} to make room.")

    def _expire_keys(self) -> None:
        while expired := self._keys.take_expired(self._now):
            key, entry = expired
            if self._selection.start <= entry.expires <= self._selection.end:
                whose = f", which {entry.writer} set," if entry.writer else ""
                self._add("expiry", "", f"The TTL of {key}{whose} runs out, and the key is gone.", at=entry.expires)

    # What a step of the loop has brought.

    def _after_step(self, context: Context | None) -> None:
        """`context` is None for a step of the simulator's own."""
        self._expire_keys()
        ran: Any = getattr(self._loop.last, "__self__", None)
        self._loop.last = task = None  # so that a step which a pause has held back names no task
        if self._selection.for_digest and self._is_unrelated(context):
            return
        thread = ran if threads.is_thread(ran) else None
        if context is not None and MACHINE in context:
            ran = _acting(ran, context.get(CALLER))
            task = self._task(ran, context.get(REQUEST), context[MACHINE].worker)
        if thread and task and task.interrupted:
            self._note_going_on(task)
        moved = task is not None and self._move(ran, task)
        asked = self._queries_seen < len(self._run.queries)
        self._note_arrivals()
        if self._selection.for_digest:
            self._note_lines(context, task)
        self._note_marks()
        self._note_faults(only_changes=True)  # a change at the start of a query comes before the query reads its row
        self._note_queries(task)
        if task and (line := task.line) and (task.lane.startswith("request") or self._within):
            if thread in self.simulation.preemption.interrupted:
                told = narration.is_interrupted(task.who, line.code)
                task.interrupted = self._add("switch", task.lane, told, line=line)
            elif moved and not (asked or self._just_sent):
                task.waited = self._add("wait", task.lane, narration.waits(task.who, line.code), line=line, by=task)
        self._note_commands()
        self._note_faults()
        self._note_endings()
        if task and ran.done():
            self._finish(ran, task)
        if self._now > self._selection.end >= 0 and not (self._to_come or self._open or self._queries):
            self._stop_if_done()

    def _is_unrelated(self, context: Context | None) -> bool:
        """Whether the step belongs to other traffic, and can have brought nothing that is shown."""
        request = None if context is None else context.get(REQUEST)
        news = self._queries or self._just_run or self._incidents_seen < len(self._run.scheduler.incidents)
        return not (request is None or request in self._followed or news)

    def _note_lines(self, context: Context | None, task: _Task | None) -> None:
        """Lines count when their step ends, so those of the run's teardown never do. Listening to them is slow."""
        early = self._now <= self._selection.lines_until
        for request, place in self._just_run:
            if context and MACHINE in context and (early or request in self._open):
                self._last_run.pop(key := (lane_of(request, context[MACHINE].worker), place), None)
                self._last_run[key] = self._now
            if task:
                for line in self._sources.lines([place]):
                    task.ran[line] = task.ran.pop(line, None)
        self._just_run.clear()
        if self._listens != (wanted := early or bool(self._open)):
            self._listens = wanted
            self.listening.enter_context(each_line(self._hear)) if wanted else self.listening.close()

    def _hear(self, frame: FrameType) -> None:
        if (request := REQUEST.get()) is None or request in self._followed:
            code = frame.f_code
            self._just_run.append((request, tracebacks.Place(code.co_filename, frame.f_lineno, code.co_name)))

    def _stop_if_done(self) -> None:
        """The rest of the run is not played, once the requests' own tasks have ended too."""
        tasks = (task for task in self._tasks.values() if task.lane.startswith("request"))
        if self._now > self._selection.end + self._run.scenario.timeout or not any(tasks):
            self._loop.stop()

    def _move(self, running: asyncio.Task[Any], task: _Task) -> bool:
        """The task has run. Returns whether it now stands at another line."""
        if sent := task.awaited:
            self._note_reply(sent, task)
        lines, before = self._sources.lines(tracebacks.waiting_at(running.get_coro())), task.position.lines
        if running.done() or not lines:
            return False
        if not task.name:
            function = lines[0].function.name.rpartition(".")[2]
            if task.background:
                task.lane += "'s thread" if threads.is_thread(running) else "'s task"
                task.name = f"{task.lane} in {function}()"
            else:
                task.name = f"{task.lane}'s {function}()" if task.lane.startswith("worker") else task.lane
        task.position = Position(task.lane, lines)
        if self._steps and (last := self._steps[-1]).kind == "arrival" and last.lane == task.lane:
            self._steps[-1] = replace(last, positions=(*last.positions, task.position))
        return lines != before

    def _note_going_on(self, task: _Task) -> None:
        """A switch is shown only if something else was shown meanwhile, or another thread stands interrupted too."""
        step, task.interrupted = task.interrupted, None
        alone = not any(other.interrupted and other.worker == task.worker for other in self._tasks.values())
        if alone and self._steps and self._steps[-1] is step:
            self._drop(step)
        elif line := task.line:
            self._add("switch", task.lane, narration.goes_on(task.who, line.code), line=line)

    def _note_reply(self, sent: _Sent, task: _Task) -> None:
        """A reply gets a step of its own only if it is late, or never came."""
        task.awaited, command, now, timeout = None, sent.command, self._loop.now, sent.link.timeout
        add = partial(self._add, command=display.command(sent.fields), line=sent.line)
        if timeout is not None and now >= command.sent + timeout - 1e-9 and not self._on_time(sent, timeout):
            add("never ran", task.lane, narration.gives_up(task.who, command, now))
        elif command.ran is None and sent.refused:
            self._drop(sent.step)
            add("never ran", task.lane, narration.is_refused(task.who, command), reply="(connection error)")
        elif command.ran is not None and sent.reply and now > command.ran + self._usual:
            add("reply", task.lane, narration.hears(task.who, command, now), reply=sent.reply)

    def _on_time(self, sent: _Sent, timeout: float) -> bool:
        """A paused worker finds its reply waiting, long after its timeout would have passed."""
        return sent.command.ran is not None and self._loop.now > sent.command.sent + timeout + 1e-9

    def _note_commands(self) -> None:
        for sent in self._just_sent:
            assert sent.task
            last = self._steps[-1] if self._steps else None
            if last and last is sent.task.waited and last.time == self._now and sent.task.position in last.positions:
                self._drop(last)  # it only waited for a connection from the pool
            told, sent.line = narration.sends(sent.task.who, sent.command), sent.task.line
            sent.step = self._add("sent", sent.task.lane, told, display.command(sent.fields), line=sent.line)
            sent.task.awaited = sent
        self._just_sent.clear()
        for running, task in self._tasks.items():
            if task.awaited:
                task.awaited.refused |= task.awaited.link.refusing
                if running.cancelling() > task.awaited.cancellations:
                    task.awaited = None

    def _note_arrivals(self) -> None:
        while self._to_come and self._to_come[0] < len(self._run.requests):
            request = self._run.requests[self._to_come.popleft()]
            self._open.append(request.number)
            self._add("arrival", lane_of(request.number, request.worker), "")

    def _note_endings(self) -> None:
        for number in [number for number in self._open if self._run.requests[number].outcome != "pending"]:
            self._open.remove(number)
            kind, told = narration.ends(request := self._run.requests[number])
            if request.version and any(isinstance(i.fault, faults.CallersEdit) for i in self._incidents):
                told += " Its caller sets the price in that dict to 0."
            lane = lane_of(number, request.worker)
            own = (task for task in self._tasks.values() if task.lane == lane and not task.background)
            self._add(kind, lane, told, by=next(own, None), outcome=request.outcome)

    def _finish(self, running: asyncio.Task[Any], task: _Task) -> None:
        """`running.exception()` would mark the exception as seen, and so change the run's problems."""
        if task.name and task.name != task.lane and (task.background or self._within):
            error = tracebacks.headline(running._exception) if running._exception else ""
            self._add(
                "task ends",
                task.lane,
                narration.task_ends(task.who, running.cancelled(), error),
                line=task.line if error else None,
                by=task,
            )
        del self._tasks[running]

    def _note_marks(self) -> None:
        for mark in self._run.marks[self._marks_seen :] if self._within else ():
            self._add("mark", "", f'The service on worker {mark.worker} marks "{str(mark.text)[:200]}".')
        self._marks_seen = len(self._run.marks)

    def _note_queries(self, task: _Task | None) -> None:
        for query in self._run.queries[self._queries_seen :]:
            if lane := self._lane(query.request, query.worker):
                lane, who, line = (task.lane, task.who, task.line) if task else (lane, lane, None)
                self._queries.append((query, lane, who, line, []))
                if query.started is None:
                    self._add("query queued", lane, narration.queues(who, query), line=line)
        self._queries_seen = len(self._run.queries)
        for followed in list(self._queries):
            query, lane, who, line, read = followed
            if query.started is not None and not read:
                read.append(self._version(query.product))
                rivals = (q for q in self._run.queries if q.product == query.product and q.ended > self._loop.now)
                told = narration.query_starts(who, query, sum(q is not query for q in rivals))
                self._add("query", lane, told, line=line, by=task if task and task.lane == lane else None)
            if query.ended <= self._loop.now:
                self._queries = [other for other in self._queries if other is not followed]
                versions = (read[0], self._version(query.product)) if read else None
                told = narration.query_ends(who, query, versions)
                self._add("query ends", lane, told, line=line, outcome="failed" if query.failed else None)

    def _note_faults(self, only_changes: bool = False) -> None:
        for incident in self._run.scheduler.incidents[self._incidents_seen :]:
            if only_changes and not isinstance(incident.fault, faults.Change):
                return
            self._incidents_seen += 1
            self._incidents = in_force([*self._incidents, incident], self._loop.now)
            if self._within and self._selection.shows(incident):
                told = narration.fault_begins(incident, self._run.scenario, self._run.scheduler.incidents)
                self._add("fault", "", told)
            if isinstance(incident.fault, faults.Kill | faults.Restart):
                self._tasks = {key: task for key, task in self._tasks.items() if task.worker != incident.worker}
        if only_changes:
            return
        for incident in [i for i in self._incidents if lasts_until(i) <= self._loop.now]:
            self._incidents = [other for other in self._incidents if other is not incident]
            if self._within and (told := narration.fault_ends(incident)):
                self._add("fault ends", "", told)
        last = self._run.scheduler.incidents[-1:]
        if last and last[0].start == self._loop.now and self._keys.refresh("") and self._steps:
            self._steps[-1] = replace(self._steps[-1], keys=self._keys.shown()[0], more_keys=False)  # a flush
