"""cachier's Redis core."""

from datetime import timedelta

from cachier import cachier
from redis import Redis


class ProductService:
    options = {}

    def __init__(self, redis, db):
        client = Redis(host="localhost", port=6379, db=0)

        @cachier(backend="redis", redis_client=client, stale_after=timedelta(seconds=30), **self.options)
        def load(product_id):
            return db.fetch(product_id)

        self.load = load

    def get(self, product_id):
        return self.load(product_id)

    def on_change(self, product_id):
        self.load.clear_cache()  # of every product, since it cannot drop one
