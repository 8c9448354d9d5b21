"""django-redis, with its lock around a miss. `get_or_set` looks at the cache again once the lock is held."""

import with_django_redis
from django.core.cache import cache

MISSING = object()


class ProductService(with_django_redis.ProductService):
    def get(self, product_id):
        product = cache.get(f"product:{product_id}", MISSING)
        if product is not MISSING:
            return product
        with cache.lock(f"lock:{product_id}", timeout=3):
            return super().get(product_id)
