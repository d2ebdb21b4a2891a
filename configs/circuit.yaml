# Find the heads, neurons and edges with which a language model carries a feature.
task: circuit
