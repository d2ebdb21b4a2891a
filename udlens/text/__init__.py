"""From a sentence's words to a model's pieces, and which pieces are each word's."""
