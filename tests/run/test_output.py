"""What a service prints and logs arrives as if it had run in the caller."""

import io
import logging
import sys
import traceback
import uuid
from contextlib import contextmanager

import pytest
from services import play, running

from stampede import Burst, Kill, QueryStarts, Scenario, check, simulate
from stampede.run import supervisor

log = logging.getLogger("shop.cache")


@pytest.fixture(params=["fork", "reuse", pytest.param("live", marks=pytest.mark.live(timed=False))])
def live(request, monkeypatch):
    if request.param == "reuse":
        monkeypatch.setattr(supervisor, "FORKS", False)
        supervisor.close_hosts()
        request.addfinalizer(supervisor.close_hosts)
    return request.param == "live" and request.getfixturevalue("servers")


@contextmanager
def configured(**options):
    """The root logger as in a new notebook, after `basicConfig` if there are options for it."""
    handlers, level, logging.root.handlers = logging.root.handlers, logging.root.level, []
    try:
        if options:
            logging.basicConfig(**options)
        yield
    finally:
        logging.root.handlers = handlers
        logging.root.setLevel(level)


def test_the_streams_behave_as_pythons(live, monkeypatch):
    async def body(redis, db):
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.write(b"x")
            except TypeError as error:
                print(error)
        sys.stdout.write(type("Own", (str,), {})("own "))
        sys.stdout.buffer.write(b"bytes ")
        print("é \ud800", flush=True)

    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    play(body, live=live, workers=1)
    refusal = "write() argument must be str, not bytes"
    assert out.buffer.getvalue().decode().splitlines() == [refusal, refusal, r"own bytes \xe9 \ud800"]


def test_the_callers_levels_formats_filters_and_handlers_apply(live, capsys, monkeypatch):
    async def body(redis, db):
        print("first")
        log.debug("own level")
        log.info("filtered")
        logging.debug("too low")
        logging.info("%d loaded", 3)
        logging.getLogger("apart").info("id", extra={"id": uuid.UUID(int=0)})
        try:
            raise KeyError("gone")
        except KeyError:
            log.exception("failed")

    own, apart = logging.StreamHandler(io.StringIO()), logging.StreamHandler(io.StringIO())
    own.setLevel(logging.ERROR)
    apart.setFormatter(logging.Formatter("%(id)s"))
    keep = [lambda record: record.msg != "filtered"]
    for name, value in {"level": logging.DEBUG, "handlers": [own], "filters": keep}.items():
        monkeypatch.setattr(log, name, value)
    for name, value in {"propagate": False, "handlers": [apart]}.items():
        monkeypatch.setattr(logging.getLogger("apart"), name, value)
    with configured(level=logging.INFO, format="%(levelname)s|%(name)s|%(funcName)s|%(message)s", stream=sys.stdout):
        play(body, live=live, workers=1)
    out, err = capsys.readouterr()
    lines = ["first", "DEBUG|shop.cache|body|own level", "INFO|root|body|3 loaded", "ERROR|shop.cache|body|failed"]
    assert out.splitlines()[:4] == lines and out.endswith("KeyError: 'gone'\n") and not err
    assert own.stream.getvalue().count("failed") == 1 and own.stream.getvalue().startswith("failed\nTraceback")
    assert apart.stream.getvalue() == f"{uuid.UUID(int=0)}\n"


def test_with_no_settings_only_warnings_show_and_the_service_can_make_its_own(live, capsys):
    async def logs(redis, db):
        log.info("info")
        log.warning("warning")

    async def configures(redis, db):
        logging.basicConfig(level=logging.INFO, format="own %(message)s")
        log.info("info")

    with configured():
        for body in (configures, logs, configures):
            play(body, live=live, workers=1)
    assert capsys.readouterr().err == "own info\nwarning\nown info\n"


def test_neither_a_check_nor_a_killed_workers_finally_logs(caplog):
    async def body(redis, db):
        log.warning("began")
        try:
            await db.fetch(1)
        finally:
            log.warning("ended")

    check("cache-aside", running(body), only="right")
    simulate(running(body), Scenario([Burst(1)], faults=[Kill(at=QueryStarts(1))]))
    assert caplog.messages == ["began"]


@pytest.mark.parametrize("way", ["log", "print_exc", "print"])
@pytest.mark.parametrize("settings", [{}, {"format": "%(message)s"}], ids=["no handler", "a handler"])
def test_each_kind_of_traceback_is_shown_once(way, settings, capsys):
    async def body(redis, db):
        for kind in (KeyError, ValueError):
            try:
                raise kind(uuid.uuid4())
            except kind:
                if way == "log":
                    log.exception("failed")
                else:
                    traceback.print_exc() if way == "print_exc" else print(traceback.format_exc(), file=sys.stderr)

    with configured(**settings):
        for _ in range(2):
            play(body, 10)
            said = capsys.readouterr().err
            assert [said.count(words) for words in ("Traceback", "KeyError: ", "ValueError: ")] == [2, 1, 1]
            assert "left out 18 repeats" in said and "\n\n\n" not in said
            assert way != "log" or said.count("failed\n") == (20 if settings else 2)
