"""django-redis treats a Redis that it cannot reach as a miss."""

import with_django_redis


class ProductService(with_django_redis.ProductService):
    backend = with_django_redis.ProductService.backend | {"OPTIONS": {"IGNORE_EXCEPTIONS": True}}
