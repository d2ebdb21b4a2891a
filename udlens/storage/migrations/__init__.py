"""All that udlens knows of its earlier formats. Each is brought to today's as it is opened.

Nothing here writes to the disk. How a checkpoint reads a transformer cannot be migrated, since its
weights fit one reading only, so the `source` of a record stays as it was stored.
"""
