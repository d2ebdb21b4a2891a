# Baseline: the parser on the word vectors themselves.
task: parser
base_epochs: 36
model:
  bottleneck:
    class_path: udlens.bottleneck.Identity
inspection:
  enabled: true
trainer:
  gradient_clip_val: 5.0
data:
  as_written: false # word by word, so that no two words share a vector
