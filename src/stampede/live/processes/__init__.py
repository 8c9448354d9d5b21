"""The processes of a live run: how they are started, reached and removed."""
