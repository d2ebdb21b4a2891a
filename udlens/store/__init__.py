"""Word vectors by row, in memory or on the disk, and the cache that fills them."""
