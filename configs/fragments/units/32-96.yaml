task: tagger
model:
  forward_units: 32
  backward_units: 96
