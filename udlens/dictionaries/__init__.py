"""Sparse dictionaries: reading them, and measuring how well one fits a model's site."""
