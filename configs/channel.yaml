# Send each layer of a language model through a noisy channel, and find how many nats it uses.
task: channel
