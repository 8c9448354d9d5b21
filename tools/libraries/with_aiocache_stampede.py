"""aiocache takes a lock around a miss, with its default lease of 2 s."""

import with_aiocache
from aiocache import cached_stampede


class ProductService(with_aiocache.ProductService):
    decorator = cached_stampede
