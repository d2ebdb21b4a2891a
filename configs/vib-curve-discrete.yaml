# The whole trade-off curve from one run, with 128 discrete tags.
task: parser
base_epochs: 36
model:
  bottleneck:
    class_path: udlens.bottleneck.CategoricalCurve
  gamma: 0.0 # the curve is of I(X;T) alone
  input_dropout: 0.2
curve:
  enabled: true
inspection:
  enabled: true
trainer:
  gradient_clip_val: 5.0
  check_val_every_n_epoch: 6 # each validation scores the whole curve
data:
  as_written: false # word by word, so that no two words share a vector
