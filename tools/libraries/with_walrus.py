"""walrus's `cached`."""

from walrus import Database

cache = Database(host="localhost", port=6379, db=0).cache()


class ProductService:
    def __init__(self, redis, db):
        @cache.cached(timeout=30)
        def load(product_id):
            return db.fetch(product_id)

        self.load = load

    def get(self, product_id):
        return self.load(product_id)

    def on_change(self, product_id):
        self.load.bust(product_id)
