"""`python -m udlens_cli`, which is what torchrun and sweeps start."""

from udlens_cli.main import run

if __name__ == "__main__":
    run()
