"""Word vectors from a transformer, ELMo or a trained tagger, and their cache."""
