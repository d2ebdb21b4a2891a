# Baseline: the parser on gold UPOS alone. It reads UPOS from its input, and no encoder.
task: parser
base_epochs: 36
model:
  bottleneck:
    class_path: udlens.bottleneck.GoldPOS
inspection:
  enabled: true
trainer:
  gradient_clip_val: 5.0
