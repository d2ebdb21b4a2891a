"""`udlens sweep`: W&B's sweep files, run by its agent or on this machine alone."""
