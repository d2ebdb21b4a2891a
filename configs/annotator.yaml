# Tree, UPOS and FEATS from one model on a frozen 12-layer encoder, tuned for accuracy.
# The bottleneck is light, and is there as a regulariser.
task: parser
base_epochs: 36
model:
  bottleneck:
    class_path: udlens.bottleneck.Gaussian
  beta: 0.001
  input_dropout: 0.4
  targets: [tree, upos, feats]
  label_layers: 0
  mix_bands: true
  character_units: 64
data:
  bands: [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [10, 11, 12]]
  as_written: true
inspection:
  enabled: true
trainer:
  gradient_clip_val: 5.0
