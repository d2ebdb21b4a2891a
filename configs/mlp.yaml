# Baseline: the continuous bottleneck's network, with no noise and no KL.
task: parser
base_epochs: 36
model:
  bottleneck:
    class_path: udlens.bottleneck.MLP
inspection:
  enabled: true
trainer:
  gradient_clip_val: 5.0
data:
  as_written: false # word by word, so that no two words share a vector
