"""Holds a class to promises: the checker, its verdicts and their wording."""
