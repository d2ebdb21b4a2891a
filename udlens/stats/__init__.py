"""Statistics on arrays: intervals, tests of significance, and entropies from counts."""
