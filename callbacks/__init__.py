"""Callbacks decide when; `udlens.analysis` computes; the reporter writes."""
