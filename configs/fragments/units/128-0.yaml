task: tagger
model:
  forward_units: 128
  backward_units: 0
