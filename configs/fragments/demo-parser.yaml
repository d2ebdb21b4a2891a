# The tiny parser of `udlens demo`. Stack it after a vib-* or anneal recipe.
task: parser
base_epochs: 6
model:
  bottleneck:
    init_args:
      hidden_size: 128
  lstm_units: 64
  lstm_layers: 1
  arc_size: 64
  label_size: 24
  dropout: 0.1
  input_dropout: 0.1
  learning_rate: 0.006
data:
  layer: 2
  batch_words: 250
