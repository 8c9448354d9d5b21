"""Logs as people have them give the run of a clean one, and what is no log is refused."""

import gzip
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest
from click.testing import CliRunner

from stampede import AccessLog, Scenario, StampedeError, Traffic
from stampede.cli import main
from stampede.scenario import log_files

START = 1_740_830_400
REQUESTS = [(START + n // 10, f"/product/{n % 7 if n % 2 else 3}?a=1;b,c") for n in range(50)]


def stamp(time, hours=0):
    return datetime.fromtimestamp(time, timezone(timedelta(hours=hours)))


def common(time, key, status=200, method="GET", hours=0):
    return f'10.0.0.1 - - [{stamp(time, hours):%d/%b/%Y:%H:%M:%S %z}] "{method} {key} HTTP/1.1" {status} 512'


def table(header, row):
    return "\n".join([header, *(row(time, key) for time, key in REQUESTS)]) + "\n"


LINES = [common(*request) for request in REQUESTS]
CLEAN, COMBINED = "\n".join(LINES) + "\n", "".join(f'{line} "-" "a \\"browser\\""\n' for line in LINES)
CSV = table("time,key", '{},"{}"'.format)
FORMS = {
    "combined.log": COMBINED,
    "nginx.log": COMBINED.replace("\n", ' "10.0.0.2" 0.003\n'),
    "windows.log": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "shuffled.log": "\n".join(random.Random(0).sample(LINES, len(LINES))),
    "zones.log": "\n".join(common(*request, hours=n % 3 - 1) for n, request in enumerate(REQUESTS)),
    "lower.log": CLEAN.replace("GET", "get").replace("Mar", "MAR"),
    "posts.log": CLEAN + common(START, "/basket", method="POST") + "\n\n",
    "packed.log.gz": CLEAN,
    "epoch.csv": CSV,
    "packed.csv.gz": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": "Export\n;;\n" + table("Key;User; TIME", lambda time, key: f'"{key}";x;{time},0'),
    "iso.csv": table("time\tkey", lambda time, key: f"{stamp(time, 2).isoformat()}\t{key}"),
    "naive.csv": table("time,key,", lambda time, key: f'{datetime.fromtimestamp(time, UTC):%F %T}, "{key}"'),
    "millis.csv": table("time,key", '{}000,"{}"'.format),
}
TORN = {
    "first.log": (LINES[0][30:] + "\n" + CLEAN, 1),
    "agent.log": (COMBINED + COMBINED.splitlines()[0][:-6], 51),
    "quote.csv": (CSV.replace("\n", f'\n{START},"/prod\n', 1), 2),
    "time.csv": (table("key,time", '"{1}",{0}'.format) + "/product/1,17408", 52),
}


def written(tmp_path, name, text):
    data = text if isinstance(text, bytes) else text.encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return tmp_path / name


def arrivals(log):
    return [(time, log.key(product), worker) for time, product, worker in Scenario([log]).arrivals()]


@pytest.fixture
def clean(tmp_path):
    return AccessLog(written(tmp_path, "clean.log", CLEAN))


def test_each_get_is_a_request_within_its_second(clean):
    played = arrivals(clean)
    assert sorted((START + int(time), key) for time, key, _ in played) == sorted(REQUESTS)
    assert played == sorted(played) and len({time for time, _, _ in played}) == 50
    assert (clean.seconds, clean.rate, clean.key(1), clean.hottest_rate) == (5, 10, "/product/3?a=1;b,c", 5.8)
    assert [time for time, _, _ in arrivals(clean.at_speed(4))] == [time / 4 for time, _, _ in played]
    assert Scenario([Traffic(1, 1, clean.weights)]).ids[0] == 1


def test_finer_stamps_are_kept(tmp_path):
    log = AccessLog(written(tmp_path, "fine.csv", "time,key\n10.5,a\n10.25,b\n12,a\n"))
    assert [(time, key) for time, key, _ in arrivals(log)] == [(0, "b"), (0.25, "a"), (1.75, "a")]


@pytest.mark.parametrize("name", FORMS)
def test_any_form_gives_the_same_run(tmp_path, clean, name):
    log = AccessLog(written(tmp_path, name, FORMS[name]))
    assert arrivals(log) == arrivals(clean) and not log.skipped


@pytest.mark.parametrize("name", TORN)
def test_a_torn_line_is_counted_and_shown(tmp_path, clean, name):
    text, line = TORN[name]
    log = AccessLog(written(tmp_path, name, text))
    assert arrivals(log) == arrivals(clean) and f"skipped lines     1. The first is line {line}: " in repr(log)


def run(tmp_path, log, *options):
    service = written(tmp_path, "shop.py", "from answers.cache_aside import Plain as ProductService")
    return CliRunner().invoke(main, ["run", str(service), "--log", str(log), *options])


def test_a_404_is_no_product_and_a_key_stays_text(tmp_path):
    key = "/\x1b[2J<b>$x^$"
    lines = [f"{START + n},{key},200" for n in range(4)] + [f"{START + n},/gone,404" for n in range(3)]
    file = written(tmp_path, "access.csv", "\n".join(["time,key,status", *lines]))
    assert AccessLog(written(tmp_path, "a.log", common(START, "/é", 404))).summary()["missing_keys"] == 1
    figures = json.loads(run(tmp_path, file, "--json", "--speed", "2").stdout)
    assert (figures["ok"], figures["db_queries"], figures["hit_ratio"]) == (7, 4, 0.4286)
    assert (figures["log"]["hottest_key"], figures["log"]["seconds"], figures["log"]["missing_keys"]) == (key, 2, 1)
    assert repr(key) in run(tmp_path, file).stdout


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("empty.log", "", "It is empty"),
        ("photo.log", random.Random(0).randbytes(100_000), "is no access log"),
        ("wide.log", CLEAN.encode("utf-16"), "in UTF-8"),
        ("columns.csv", "when,what\n1,a\n", "columns time and key"),
        ("dates.csv", "time,key\n01/02/2025 10:00,a\n", "Line 2 is '01/02/2025 10:00,a'"),
        ("posts.log", common(START, "/", method="POST"), "has no GET"),
        ("mixed.log", LINES[0] + "\nerror\n" * 2, "Most lines"),
        ("long.log", CLEAN * 3, "at most 100 lines"),
    ],
    ids=lambda value: value if "." in str(value)[-4:] else "",
)
def test_what_is_no_log_exits_with_2_and_the_cause(tmp_path, monkeypatch, name, text, told):
    monkeypatch.setattr(log_files, "MAX_LINES", 100)
    result = run(tmp_path, written(tmp_path, name, text))
    assert result.exit_code == 2 and told in result.stderr and "\x1b" not in result.stderr


def test_other_mistakes_are_named(tmp_path, clean):
    (cut := tmp_path / "cut.log.gz").write_bytes(gzip.compress(CLEAN.encode())[:-20])
    for path in (cut, tmp_path / "none.log", tmp_path):
        with pytest.raises(StampedeError, match="cannot be read"):
            AccessLog(path)
    with pytest.raises(StampedeError, match="Join the files"):
        Scenario([clean, AccessLog(written(tmp_path, "other.csv", CSV))])
    assert "--rate does not go with --log" in run(tmp_path, clean.path, "--rate", "5").stderr
