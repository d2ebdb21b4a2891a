# The character tagger with the paper's layer sizes, trained by AdamW on a one-cycle schedule.
task: tagger
base_epochs: 30
pdi:
  enabled: true
trainer:
  gradient_clip_val: 5.0
