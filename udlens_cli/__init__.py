"""The `udlens` command. Each subcommand imports what it needs only when it runs."""
