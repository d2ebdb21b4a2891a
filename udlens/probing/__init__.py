"""What can be read from each layer, unit and attention head of a model."""
