task: tagger
model:
  forward_units: 64
  backward_units: 64
