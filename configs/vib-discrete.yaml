# The bottleneck parser with 128 discrete tags.
task: parser
base_epochs: 36
model:
  bottleneck:
    class_path: udlens.bottleneck.Categorical
  beta: 0.01
plane:
  enabled: true
inspection:
  enabled: true
trainer:
  gradient_clip_val: 5.0
data:
  as_written: false # word by word, so that no two words share a vector
