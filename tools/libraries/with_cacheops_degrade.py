"""django-cacheops treats a Redis that it cannot reach as a miss."""

import with_cacheops


class ProductService(with_cacheops.ProductService):
    extra_settings = {"CACHEOPS_DEGRADE_ON_FAILURE": True}
