"""A report may be handed on, so what it quotes shows no password."""

import pytest
from services import play, threaded

from stampede import Burst, Flush, Scenario, simulate, watch
from stampede.errors import ScenarioError
from stampede.service.tracebacks import without_passwords


@pytest.mark.parametrize(
    "line",
    [
        'from_url("redis://shop:s3cret@cache:6379/1")',
        'from_url("unix:///run/redis.sock?db=1&password=s3cret&protocol=3")',
        "Redis('cache:6379', password='s3cret', db=1)",
        'REDIS_PASSWORD = "s3cret"',
        'def connect(password: str = "s3cret"):',
        'OPTIONS = {"PASSWORD": "s3cret", "DB": "1"}',
        'app.config["CACHE_REDIS_PASSWORD"] = "s3cret"',
        'os.environ.get("REDIS_PASSWORD", "s3cret")',
        'client.auth("s3cret")',
        "<Connection(db=0,password=s3cret,port=6379)>",
        "<Connection(password=s3cret)>",
        "Redis(host=HOST, password=settings.PASSWORD)",
    ],
)
def test_only_the_password_is_hidden(line):
    assert without_passwords(line) == line.replace("s3cret", "***")


def test_a_password_with_a_quote_in_it_is_hidden_whole():
    assert without_passwords(r"""password="it's \"me\"", db=1""") == 'password="***", db=1'


def tell_the_options(given, db):
    options = {"URL": "redis://:s3cret@cache.invalid", "PASSWORD": "s3cret"}
    db.fetch(1)
    raise ConnectionError(f"No answer with {options}")


def test_an_error_and_the_player_show_no_password():
    trace = simulate(threaded(tell_the_options), Scenario([Burst(1)]), quiet=True)
    for text in (trace.problems[0].text, repr(watch(trace).steps)):
        assert "redis://:***@cache.invalid" in text and "s3cret" not in text


def test_a_url_in_place_of_a_server_is_not_echoed_with_its_password():
    with pytest.raises(ScenarioError, match=r"redis://:\*\*\*@cache.invalid"):
        play(lambda given, db: None, faults=[Flush(at=0, server="redis://:s3cret@cache.invalid")])
