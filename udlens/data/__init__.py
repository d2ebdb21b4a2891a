"""Sentences as batches of tensors, and the order in which training takes them."""
