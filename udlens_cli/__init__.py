"""The `udlens` command. Each subcommand imports what it needs only when it runs."""

import udlens  # noqa: F401  (which keeps the released paths of this package working)
