# The bottleneck parser with Gaussian tags in 256 dimensions.
task: parser
base_epochs: 36
model:
  bottleneck:
    class_path: udlens.bottleneck.Gaussian
    init_args:
      gated: true
  beta: 0.001
plane:
  enabled: true
inspection:
  enabled: true
trainer:
  gradient_clip_val: 5.0
data:
  as_written: false # word by word, so that no two words share a vector
