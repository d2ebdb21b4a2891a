"""Finding, loading and running a transformer, with its sites open to reading and editing."""
