"""The user's code: how it is loaded and copied for each worker, what it is given, and how its mistakes are told."""
