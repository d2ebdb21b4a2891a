task: parser
base_epochs: 20
model:
  bottleneck: udlens.networks.Gaussian
trainer:
  gradient_clip_val: 5.0
