"""A noisy channel inside a running language model, which shows how many nats it uses."""
