"""Minimal pairs: mining them from a treebank, their files, and a language model's scores."""
