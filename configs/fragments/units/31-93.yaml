task: tagger
model:
  forward_units: 31
  backward_units: 93
