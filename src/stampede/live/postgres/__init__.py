"""The real PostgreSQL: its server, a schema for each run, and the pool in front of it."""
