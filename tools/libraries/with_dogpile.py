"""dogpile.cache, with the arguments of the example for its Redis back end."""

from dogpile.cache import make_region

REDIS = {
    "host": "localhost",
    "port": 6379,
    "db": 0,
    "redis_expiration_time": 60 * 60 * 2,
    "distributed_lock": True,
    "thread_local_lock": False,
}


class ProductService:
    options = {}

    def __init__(self, redis, db):
        self.region = make_region().configure("dogpile.cache.redis", expiration_time=30, arguments=REDIS | self.options)
        self.db = db

    def get(self, product_id):
        return self.region.get_or_create(f"product:{product_id}", lambda: self.db.fetch(product_id))

    def on_change(self, product_id):
        self.region.delete(f"product:{product_id}")
