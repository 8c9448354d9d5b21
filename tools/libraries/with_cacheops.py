"""django-cacheops caches a function for as long as a queryset is unchanged. The model's table is never read."""

import django
from django.conf import settings
from django.db import models


class ProductService:
    extra_settings = {}
    options = {}

    def __init__(self, redis, db):
        settings.configure(
            INSTALLED_APPS=["cacheops"],
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
            CACHEOPS_REDIS="redis://localhost:6379/1",
            CACHEOPS={"shop.*": {"timeout": 30}},
            **self.extra_settings,
        )
        django.setup()

        class Product(models.Model):
            class Meta:
                app_label = "shop"

        self.db, self.model = db, Product

    def get(self, product_id):
        from cacheops import cached_as  # it reads the settings as it is imported

        @cached_as(self.model.objects.filter(pk=product_id), **self.options)
        def load():
            return self.db.fetch(product_id)

        return load()

    def on_change(self, product_id):
        from cacheops import invalidate_obj

        invalidate_obj(self.model(pk=product_id))  # as saving the product would
