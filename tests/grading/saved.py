"""Notebooks as learners save them, and the command that reads them."""

import csv
import io
import json
import zipfile

from click.testing import CliRunner

from stampede.cli import main

IMPORTS = "import json\nimport stampede\nfrom stampede import *"
RIGHT = """\
class ProductService:
    def __init__(self, redis, db):
        self.redis, self.db = redis, db

    async def get(self, product_id):
        if cached := await self.redis.get(product_id):
            return json.loads(cached)
        product = await self.db.fetch(product_id)
        await self.redis.set(product_id, json.dumps(product), ex=30)
        return product
"""
WRONG = RIGHT.replace("ex=30", "ex=300")  # breaks `fresh`
CHECK = 'check("cache-aside", ProductService)'


def with_get(statement):
    """The right answer, with one more statement at the top of `get`."""
    return RIGHT.replace("        if cached", f"        {statement}\n        if cached")


def save(path, *sources):
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# Lab"]}]
    for source in sources:
        lines = source.splitlines(keepends=True)
        cells.append({"cell_type": "code", "metadata": {}, "execution_count": None, "outputs": [], "source": lines})
    path.parent.mkdir(parents=True, exist_ok=True)
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False), encoding="utf-8")
    return path


def stampede(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def rows_of(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def zipped(files):
    """The bytes of a zip, from a dict of names and contents."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()
