"""django-cacheops does not store a result that was invalidated during its load."""

import with_cacheops


class ProductService(with_cacheops.ProductService):
    options = {"keep_fresh": True}
