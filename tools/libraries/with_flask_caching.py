"""Flask-Caching's `memoize`."""

from flask import Flask
from flask_caching import Cache

app = Flask(__name__)
cache = Cache(app, config={"CACHE_TYPE": "RedisCache", "CACHE_REDIS_URL": "redis://localhost:6379/0"})


class ProductService:
    options = {}

    def __init__(self, redis, db):
        @cache.memoize(timeout=30, **self.options)
        def load(product_id):
            return db.fetch(product_id)

        self.load = load

    def get(self, product_id):
        with app.app_context():
            return self.load(product_id)

    def on_change(self, product_id):
        with app.app_context():
            cache.delete_memoized(self.load, product_id)
