# A hierarchy of discrete tags, grown by deterministic annealing.
task: parser
model:
  bottleneck:
    class_path: udlens.bottleneck.Clusters
    init_args:
      size: 64
      hidden_size: 256
  lstm_units: 128
  arc_size: 128
  label_size: 48
  dropout: 0.2
  input_dropout: 0.1
  learning_rate: 0.002
  weight_decay: 0.01
  schedule: constant
data:
  epoch_words: 50000 # how often convergence is tested, whatever the treebank's size
  batch_words: 500
  as_written: false # word by word, so that no two words share a vector
anneal:
  enabled: true
hierarchy:
  enabled: true
inspection:
  enabled: true
trainer:
  max_epochs: -1 # annealing ends the run
  gradient_clip_val: 5.0
