"""How fast the course feels, in one run: `uv run python benchmarks/speed.py [PART]...`

The parts are peers, cores, sliders, checks, scale, logs and programs. The tables are Markdown, for docs/speed.md.
"""

import importlib
import io
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from statistics import median

import click
import psutil
from apachelogs import COMBINED, LogParser
from peers import CacheAside, Mutex, OwnClient, model, stock
from tabulate import tabulate

from stampede import Change, Program, Scenario, Traffic, Zipf, check, compare, exercises, scoreboard, simulate, size
from stampede.checking.checker import examine
from stampede.live.recordings import MODE
from stampede.run.supervisor import CORES
from stampede.service.packing import pack
from stampede.solutions import solution

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))


def seconds(job, repeats=3):
    """The best of a few runs, since whatever else the machine does can only add time."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return min(times)


def ours(cls, scenario):
    return simulate(cls, scenario).db_queries


def peers():
    yield ["Traffic", "Runner", "Queries", "Requests a second", "× stock"]
    cold = Scenario([Traffic(2_000, 5, 1_000)])
    for traffic, (cls, scenario) in {
        "hot key, 10,000 req/s": (CacheAside, Scenario([Traffic(10_000, 3)])),
        "1,000 cold keys, 2,000 req/s": (CacheAside, cold),
        "the same, with the mutex": (Mutex, cold),
        "100,000 cold keys, 300 req/s, with the mutex": (Mutex, Scenario([Traffic(300, 10, 100_000)])),
    }.items():
        requests = len(list(scenario.arrivals()))
        runners = {"stock FakeAsyncRedis": partial(stock, cls), "Stampede": partial(ours, cls)}
        if cls is CacheAside:
            runners["Stampede, own client"] = partial(ours, OwnClient)
            runners["SimPy with a dict"] = model
        rates = {name: requests / seconds(partial(runner, scenario)) for name, runner in runners.items()}
        for name, runner in runners.items():
            ratio = rates[name] / rates["stock FakeAsyncRedis"]
            yield [traffic, name, f"{runner(scenario):,}", f"{rates[name]:,.0f}", f"{ratio:.1f}"]


def cores():
    yield ["Runs", "Cores", "One after another (s)", "Compared (s)", "× faster"]
    scenario = Scenario([Traffic(10_000, 3)])
    services = {f"run {number}": CacheAside for number in range(CORES)}
    apart = seconds(lambda: [simulate(cls, scenario) for cls in services.values()])
    together = seconds(partial(compare, services, scenario), 4)  # the first may have to start hosts
    yield [len(services), CORES, f"{apart:.2f}", f"{together:.2f}", f"{apart / together:.1f}"]


def sliders():
    from lesson import run_lesson

    def to_chart(explorer, **settings):
        return explorer.redrawer.png(explorer.picture(**settings))

    yield ["Lesson", "Defaults (s)", "All at maximum (s)", "Highest concurrency only (s)"]
    os.environ[MODE] = "replay"  # lesson 15's sliders show recordings
    lessons = sorted(ROOT.glob("notebooks/*.ipynb"))
    for path in [path for path in lessons if "explore(" in path.read_text(encoding="utf-8")]:
        with chdir(path.parent), redirect_stdout(io.StringIO()):
            lesson = run_lesson(path.stem, live=True)
        for explorer in lesson.explorers:
            tops = {name: slider.options[-1][1] for name, slider in explorer.sliders.items()}
            settings = ({}, tops, dict([next(iter(tops.items()))]))
            yield [path.stem, *(f"{seconds(partial(to_chart, explorer, **each), 2):.2f}" for each in settings)]


def checks():
    """The wrong answer is the first that the tests list for the exercise. Its time includes the shrinking."""
    yield ["Exercise", "Promises", "Check of the solution (s)", "Check of a wrong answer (s)"]
    times = []
    for exercise in exercises.in_order():
        _, wrong = importlib.import_module(f"answers.{exercise.name.replace('-', '_')}").WRONG[0]
        times.append([seconds(partial(examine, exercise, pack(cls)), 1) for cls in (solution(exercise.name), wrong)])
        yield [exercise.name, len(exercise.promises), *(f"{took:.1f}" for took in times[-1])]
    for name, figure in {"median": median, "worst": max}.items():
        yield [f"**{name}**", "", *(f"{figure(column):.1f}" for column in zip(*times, strict=True))]


def measured(job):
    """Its seconds, and the most megabytes of this process and all that it started. Shared pages count once."""

    def used():
        total, caller = 0, psutil.Process()
        for process in [caller, *caller.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)  # only Linux divides shared pages, and only it forks
        return total

    peak = used()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(seconds, job, 1)
        while not wait([running], 0.25).done:
            peak = max(peak, used())
    return running.result(), peak / 1e6


def scale():
    yield ["Run", "Time (s)", "× time", "Peak memory (MB)"]
    ours(CacheAside, Scenario([Traffic(1, 1)]))  # a host's start is no part of a run

    def changing(count):
        return Scenario([Traffic(1_000, count / 1_000)], faults=[Change(1, at=n / 1_000) for n in range(count)])

    traffic = {f"{2_000 * s:,} requests": Scenario([Traffic(2_000, s, Zipf(100_000, 1.23))]) for s in (25, 250, 2_500)}
    for runs in (traffic, {f"{count:,} changes": changing(count) for count in (3_000, 30_000)}):
        first = None
        for name, scenario in runs.items():
            took, peak = measured(lambda: simulate(CacheAside, scenario).summary())  # noqa: B023
            first = first or took
            yield [name, f"{took:.2f}", f"{took / first:.1f}", f"{peak:.0f}"]


def processor_seconds():
    """So far, of this process and all that it started, without this thread, which only samples their memory."""
    caller = psutil.Process()
    return (
        sum(sum(process.cpu_times()[:4]) for process in [caller, *caller.children(recursive=True)]) - time.thread_time()
    )


def logs():
    from shop_logs import page_views, write_log

    def sized(path):
        size(path, ttl=60, query_time=0.02, query_p99=0.4).save_html(path.with_suffix(".html"))

    def parsed(path):
        with path.open() as file:
            sum(1 for _ in LogParser(COMBINED).parse_lines(file))

    yield ["Run", "Time (s)", "Processor (s)", "× processor", "Peak memory (MB)"]
    with tempfile.TemporaryDirectory() as folder:
        paths, first = {}, None
        for lines in (1_000, 100_000, 1_000_000):
            spells = [(seconds, rate * lines / 1e6) for seconds, rate in ((1_700, 200), (120, 1_000), (1_700, 200))]
            paths[lines] = write_log(Path(folder, f"{lines}.log"), page_views(spells, 100_000))
        sized(paths[1_000])  # imports, and a host's start
        for job, lines in ((sized, 100_000), (sized, 1_000_000), (parsed, 100_000)):
            before = processor_seconds()
            took, peak = measured(partial(job, paths[lines]))
            used = processor_seconds() - before
            first = first or used
            name = f"{lines:,} lines, {'sized' if job is sized else 'only parsed by apachelogs'}"
            yield [name, f"{took:.1f}", f"{used:.1f}", f"{used / first:.1f}", f"{peak:.0f}" if job is sized else ""]


def programs():
    """A distorted run is played again, so a time counts only beside its verdicts."""
    yield ["Run", "Time (s)", "Verdicts"]
    subprocess.run(["go", "build"], cwd=ROOT / "examples/go", check=True)
    subprocess.run(["mvn", "--quiet", "package"], cwd=ROOT / "examples/java", check=True, stdout=subprocess.DEVNULL)
    examples = shlex.quote(str(ROOT / "examples"))
    go, java = (Program(f"{start} mutex", ttl=3) for start in (f"{examples}/go/shop", f"sh {examples}/java/run.sh"))

    def row(program):
        verdicts = Counter(score.verdict for score in scoreboard({"row": program}).scores["row"].values())
        return ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())

    for name, job in {
        "A row of the board, Go": partial(row, go),
        "A row of the board, Java": partial(row, java),
        "`check mutex`, Go": lambda: repr(check("mutex", go)).removeprefix("mutex: "),
    }.items():
        began, verdicts = time.perf_counter(), job()
        yield [name, f"{time.perf_counter() - began:.0f}", verdicts]


PARTS = {part.__name__: part for part in (peers, cores, scale, logs, checks, sliders, programs)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    if len(parts) == 1:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            rows = list(PARTS[parts[0]]())
        print(tabulate(rows, "firstrow", "github", disable_numparse=True), end="\n\n")
    else:  # each in a process of its own, or the memory that one part holds on to would count against the next
        for name in parts or PARTS:
            subprocess.run([sys.executable, __file__, name], check=True)


if __name__ == "__main__":
    main()
