# Baseline: the encoder trained together with the parser.
task: parser
base_epochs: 10
model:
  bottleneck:
    class_path: udlens.bottleneck.Identity
  finetune: true
inspection:
  enabled: true
trainer:
  gradient_clip_val: 5.0
data:
  as_written: false # word by word, so that no two words share a vector
