"""pottery's `redis_cache`, which keeps all of a function's results in one hash."""

from pottery import redis_cache
from redis import Redis


class ProductService:
    def __init__(self, redis, db):
        @redis_cache(redis=Redis.from_url("redis://localhost:6379/1"), key="products", timeout=30)
        def load(product_id):
            return db.fetch(product_id)

        self.load = load

    def get(self, product_id):
        return self.load(product_id)

    def on_change(self, product_id):
        self.load.__bypass__(product_id)  # loads it again, and stores the result
