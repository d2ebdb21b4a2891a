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
  as_written: false # word by word, which parses better than the whole text does
