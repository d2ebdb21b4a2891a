task: tagger
model:
  forward_units: 93
  backward_units: 31
