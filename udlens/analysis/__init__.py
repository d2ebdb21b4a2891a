"""Pure functions from models and annotation to numbers. None of them needs a Trainer."""

__all__ = ["errors", "pdi"]
