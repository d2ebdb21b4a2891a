# Baseline: the parser on 256 principal components.
task: parser
base_epochs: 36
model:
  bottleneck:
    class_path: udlens.bottleneck.PCA
inspection:
  enabled: true
trainer:
  gradient_clip_val: 5.0
data:
  as_written: false # word by word, so that no two words share a vector
