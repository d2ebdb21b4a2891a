"""Plumbing that knows nothing of syntax: errors, files, options, devices and the training loop."""
