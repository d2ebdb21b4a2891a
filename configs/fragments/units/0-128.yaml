task: tagger
model:
  forward_units: 0
  backward_units: 128
