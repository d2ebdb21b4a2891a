"""Matplotlib figures from analysis results. None of them touches pyplot or a global style."""
