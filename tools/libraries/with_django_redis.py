"""django-redis, behind Django's cache interface."""

import with_django


class ProductService(with_django.ProductService):
    backend = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": "redis://127.0.0.1:6379/1"}
