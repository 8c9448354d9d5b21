"""`stampede run`: one class, one stretch of traffic, one summary."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..play import simulate
from ..scenario import Scenario
from ..scenario.phases import Traffic
from ..scenario.timings import QUERY_TIME, TTL
from ..sim import load_service

if TYPE_CHECKING:
    from ..live.servers import Servers


def own_servers(command: Callable[..., None]) -> Callable[..., None]:
    redis = click.option("--redis-url", help="Your own Redis, with an empty database, in place of a throw-away one.")
    postgres = click.option("--postgres-url", help="Your own PostgreSQL, in which a schema is made and dropped.")
    return redis(postgres(command))


def scalable(command: Callable[..., None]) -> Callable[..., None]:
    ttl = click.option("--ttl", default=TTL, show_default=True, help="Your code's TTL, in seconds.")
    query_time = click.option("--query-time", default=QUERY_TIME, show_default=True, help="How long your query takes.")
    return ttl(query_time(command))


def may_be_live(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --live and the URLs. The command gets them as one `live`: False, or servers that are yet to be started."""

    @click.option("--live", is_flag=True, help="Use real processes, a real Redis and a real PostgreSQL, in real time.")
    @own_servers
    @wraps(command)
    def choose(live: bool, redis_url: str | None, postgres_url: str | None, **options: Any) -> None:
        if live:
            from ..live.servers import Servers  # slow to import

            command(live=Servers(redis_url, postgres_url), **options)
        elif redis_url or postgres_url:
            raise click.UsageError("The simulator uses no server. Add --live, or leave out the URL.")
        else:
            command(live=False, **options)

    return choose


@click.command(context_settings={"show_default": True})
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--rate", default=1000.0, help="Requests a second.")
@click.option("--seconds", default=1.0, help="How long the traffic lasts.")
@click.option("--keys", default=1, help="How many products are asked for, evenly.")
@click.option("--workers", default=4, help="Processes that serve the requests.")
@click.option("--threads", type=int, help="Of each worker, for a blocking service.  [default: no limit]")
@click.option("--query-time", default=QUERY_TIME, help="How long a query takes, in seconds.")
@click.option("--pool", default=20, help="The database's connections.")
@click.option("--seed", default=0, help="The same seed gives the same run.")
@may_be_live
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def run(
    file: Path,
    rate: float,
    seconds: float,
    keys: int,
    workers: int,
    threads: int | None,
    query_time: float,
    pool: int,
    seed: int,
    live: "bool | Servers",
    as_json: bool,
) -> None:
    """Play traffic against FILE's ProductService, from a cold cache.

    The exit code is 1 if no request got the right answer, and 2 if the file or an option could not be used.
    """
    scenario = Scenario(
        [Traffic(rate, seconds, keys)], workers=workers, threads=threads, query_time=query_time, pool=pool, seed=seed
    )
    with redirect_stdout(sys.stderr):  # the learner's prints stay out of the result
        trace = simulate(load_service(file), scenario, live=live)
    click.echo(json.dumps(trace.summary()) if as_json else trace)
    if not trace.ok:
        cause = "No request got the right answer." if trace.requests else "No request came. Raise --rate or --seconds."
        raise click.ClickException(cause)
