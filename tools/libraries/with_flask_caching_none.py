"""Flask-Caching stores None too. Its docs advise against this, since a race can return None for a product."""

import with_flask_caching


class ProductService(with_flask_caching.ProductService):
    options = {"cache_none": True}
