task: tagger
model:
  forward_units: 96
  backward_units: 32
