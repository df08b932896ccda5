"""A seeded soak: calls over TLS from threads and tasks, under every kind of interference."""
