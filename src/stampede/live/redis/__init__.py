"""Real Redis set-ups, and the hooks that see a worker's commands."""
