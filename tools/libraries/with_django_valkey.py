"""django-valkey, behind Django's cache interface. Its client is valkey-py."""

import with_django


class ProductService(with_django.ProductService):
    backend = {"BACKEND": "django_valkey.cache.ValkeyCache", "LOCATION": "valkey://127.0.0.1:6379"}
