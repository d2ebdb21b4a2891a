task: tagger
model:
  forward_units: 115
  backward_units: 0
