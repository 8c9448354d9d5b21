"""cachier's waiters give up on a loader, and load for themselves."""

import with_cachier


class ProductService(with_cachier.ProductService):
    options = {"wait_for_calc_timeout": 2}
