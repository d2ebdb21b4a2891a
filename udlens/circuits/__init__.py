"""Circuits: which heads, neurons and edges of a language model carry a feature."""
