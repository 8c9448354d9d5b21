"""`stampede run`: one class, one stretch of traffic, one summary."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..api.simulate import simulate
from ..run.progress import watcher
from ..scenario import Scenario
from ..scenario.access_log import AccessLog
from ..scenario.faults import Flush
from ..scenario.phases import Traffic
from ..scenario.scenario import POLICIES
from ..scenario.timings import QUERY_TIME, TTL
from ..service.program import Program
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


program_option = click.option(
    "--program", metavar="COMMAND", help="A service in any language, in place of FILE. It is played live."
)


def require_file_or_program(file: Path | None, program: str | None) -> None:
    if (file is None) == (program is None):
        raise click.UsageError('Give either FILE or --program "COMMAND".')


def _named(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("Give the field and its name in the log, as in --field time=when.")
    return dict(pair.split("=", 1) for pair in pairs) or None


def reads_a_log(command: Callable[..., None]) -> Callable[..., None]:
    match = click.option(
        "--match",
        metavar="PATTERN",
        help="Keep the targets in which this regular expression is found. Its first group is the key.  "
        "[default: all but static files and redirects, without tracking parameters]",
    )
    fields = click.option(
        "--field",
        "fields",
        metavar="FIELD=NAME",
        multiple=True,
        callback=_named,
        help="The name of a field in a CSV or in JSON lines: time, key, query, host, method, status, size or duration.",
    )
    return match(fields(command))


def _has_only_programs(options: dict[str, Any]) -> bool:
    """They are always played live, so they need no --live."""
    return bool(options.get("program") or options.get("programs") and not options["files"])


def may_be_live(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --live and the URLs. The command gets them as one `live`: False, or servers that are yet to be started."""

    @click.option("--live", is_flag=True, help="Use real processes, a real Redis and a real PostgreSQL, in real time.")
    @own_servers
    @wraps(command)
    def choose(live: bool, redis_url: str | None, postgres_url: str | None, **options: Any) -> None:
        if live or (redis_url or postgres_url) and _has_only_programs(options):
            from ..live.servers import Servers  # slow to import

            command(live=Servers(redis_url, postgres_url), **options)
        elif redis_url or postgres_url:
            raise click.UsageError("The simulator uses no server. Add --live, or leave out the URL.")
        else:
            command(live=False, **options)

    return choose


@click.command(context_settings={"show_default": True})
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@program_option
@click.option("--ttl", default=TTL, help="The program's CACHE_TTL, in seconds.")
@click.option("--rate", default=1000.0, help="Requests a second.")
@click.option("--seconds", default=1.0, help="How long the traffic lasts.")
@click.option("--keys", default=1, help="How many products are asked for, evenly.")
@click.option(
    "--log",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An access log to play, in place of that traffic.",
)
@reads_a_log
@click.option("--speed", default=1.0, help="How many times faster the log is played.")
@click.option("--flush-at", type=float, help="When Redis loses its keys, in seconds.")
@click.option("--workers", default=4, help="Processes that serve the requests.")
@click.option("--threads", type=int, help="Of each worker, for a blocking service.  [default: no limit]")
@click.option("--query-time", default=QUERY_TIME, help="How long a query takes, in seconds.")
@click.option("--query-p99", type=float, help="Makes query times vary, with --query-time as their median.")
@click.option("--db-cores", type=int, help="The cores that the running queries share.")
@click.option("--redis-rate", type=float, help="The commands a second that Redis can run.")
@click.option("--maxmemory", type=int, help="The bytes that Redis has for its keys, without its own needs.")
@click.option("--maxmemory-policy", type=click.Choice(POLICIES), default=POLICIES[0], help="What a full Redis does.")
@click.option("--timeout", default=10.0, help="Seconds after which a request is given up.")
@click.option("--pool", default=20, help="The database's connections.")
@click.option("--seed", default=0, help="The same seed gives the same run.")
@may_be_live
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def run(
    file: Path | None,
    program: str | None,
    ttl: float,
    rate: float,
    seconds: float,
    keys: int,
    log: Path | None,
    match: str | None,
    fields: dict[str, str] | None,
    speed: float,
    flush_at: float | None,
    live: "bool | Servers",
    as_json: bool,
    **shop: Any,
) -> None:
    """Play traffic against FILE's ProductService, or a program, from a cold cache.

    The exit code is 1 if no request got the right answer, and 2 if the service or an option could not be used.
    """
    source = click.get_current_context().get_parameter_source
    flags = {option.name: option.opts[0] for option in run.params}
    for name in ("rate", "seconds", "keys") if log else ("speed", "match", "fields"):
        if source(name) is not click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"{flags[name]} {'does not go with' if log else 'needs'} --log.")
    require_file_or_program(file, program)
    if file and source("ttl") is not click.core.ParameterSource.DEFAULT:
        raise click.UsageError("--ttl needs --program. A Python service has its TTL in its code.")
    with watcher.get().progress("Reading the log") as progress:
        played = AccessLog(log, speed=speed, match=match, fields=fields, progress=progress) if log else None
    faults = [] if flush_at is None else [Flush(at=flush_at)]
    scenario = Scenario([played or Traffic(rate, seconds, keys)], faults=faults, **shop)
    with redirect_stdout(sys.stderr):  # the learner's prints stay out of the result
        trace = simulate(load_service(file) if file else Program(program or "", ttl=ttl), scenario, live=live)
    if as_json:
        click.echo(json.dumps(trace.summary() | ({"log": played.summary()} if played else {})))
    else:
        click.echo(f"{played}\n{trace}\n  hit ratio         {trace.hit_ratio:.2%}" if played else trace)
    if not trace.ok:
        cause = "No request got the right answer." if trace.requests else "No request came. Raise --rate or --seconds."
        raise click.ClickException(cause)
