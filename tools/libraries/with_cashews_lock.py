"""cashews lets one caller of all workers load. The lock lasts as long as the TTL."""

import with_cashews


class ProductService(with_cashews.ProductService):
    options = {"lock": True}
