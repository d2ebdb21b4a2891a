# The tagger as Pinter, Marone and Eisenstein (2019) trained it.
task: tagger
model:
  optimizer: sgd
  learning_rate: 0.01
  schedule: constant
  weight_decay: 0.0
  reduction: sum
  upos_weight: 1.0
  dropout: 0.5
  variational: true
  output_dropout: 0.0
  character_dropout: 0.0
data:
  batch_words: 1 # a sentence over the budget gets a step of its own
pdi:
  enabled: true
trainer:
  max_epochs: 80
  gradient_clip_val: 5.0
