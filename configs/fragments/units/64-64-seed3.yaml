task: tagger
seed_everything: 3
model:
  forward_units: 64
  backward_units: 64
