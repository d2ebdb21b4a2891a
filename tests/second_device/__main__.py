"""The `udlens` command, in a process that has the simulated device."""

from udlens_cli.main import run

run()
