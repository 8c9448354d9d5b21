"""cashews draws a TTL for each product that it stores."""

import random

import with_cashews


class ProductService(with_cashews.ProductService):
    options = {"ttl": lambda product_id: random.uniform(30, 35)}
