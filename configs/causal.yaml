# Edit a language model at each layer, to find where it uses the features that words agree in.
task: causal
