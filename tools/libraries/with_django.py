"""Django's own Redis back end."""

from django.conf import settings
from django.core.cache import cache


class ProductService:
    backend = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": "redis://127.0.0.1:6379"}

    def __init__(self, redis, db):
        settings.configure(CACHES={"default": self.backend})
        self.db = db

    def get(self, product_id):
        return cache.get_or_set(f"product:{product_id}", lambda: self.db.fetch(product_id), timeout=30)

    def on_change(self, product_id):
        cache.delete(f"product:{product_id}")
