task: tagger
base_epochs: 30
trainer:
  gradient_clip_val: 5.0
