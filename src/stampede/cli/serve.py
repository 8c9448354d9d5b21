"""`stampede serve`: the learner's service over HTTP, on real servers."""

import signal
from contextlib import suppress
from pathlib import Path

import click

from ..scenario import Scenario
from ..sim import load_service
from .run import own_servers


@click.command(context_settings={"show_default": True})
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--port", default=8000, type=click.IntRange(0, 65535), help="On 127.0.0.1. 0 takes any free port.")
@click.option("--workers", default=4, help="Processes that serve the requests.")
@click.option("--threads", type=int, help="Of each worker, for a blocking service.  [default: no limit]")
@click.option("--pool", default=20, help="The database's connections, divided among the workers.")
@click.option("--products", default=1000, help="The shop has the products from 1 to this.")
@click.option("--timeout", default=10.0, help="Seconds after which a request gets a 503.")
@click.option("--redis-timeout", type=float, help="The Redis client's socket timeouts, in seconds.")
@own_servers
def serve(
    file: Path,
    port: int,
    workers: int,
    threads: int | None,
    pool: int,
    products: int,
    timeout: float,
    redis_timeout: float | None,
    redis_url: str | None,
    postgres_url: str | None,
) -> None:
    """Serve FILE's ProductService at GET /product/{id}, with a count of queries at GET /stats, until Ctrl-C."""
    from ..live.servers import Servers  # slow to import
    from ..live.site import serving

    shop = Scenario(
        [], workers=workers, threads=threads, pool=pool, products=products, timeout=timeout, redis_timeout=redis_timeout
    )
    service = load_service(file)
    for stop in (signal.SIGINT, signal.SIGTERM):  # a job that a script starts with & inherits an ignored SIGINT
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(service, shop, Servers(redis_url, postgres_url), port) as site:
        click.echo(f"Serving {site.url}/product/1 and {site.url}/stats. Ctrl-C stops it.")
        site.watch(lambda text: click.echo(text, nl=False, err=True))
