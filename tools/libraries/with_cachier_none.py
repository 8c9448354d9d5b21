"""cachier stores None too."""

import with_cachier


class ProductService(with_cachier.ProductService):
    options = {"allow_none": True}
