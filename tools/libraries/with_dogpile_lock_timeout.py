"""dogpile.cache gives its lock a lease."""

import with_dogpile


class ProductService(with_dogpile.ProductService):
    options = {"lock_timeout": 3}
