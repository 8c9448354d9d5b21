"""cashews gives each caller a load of its own, where those of one worker would share one."""

import with_cashews


class ProductService(with_cashews.ProductService):
    options = {"protected": False}
