"""django-cacheops lets one caller load, while the others wait."""

import with_cacheops


class ProductService(with_cacheops.ProductService):
    options = {"lock": True}
