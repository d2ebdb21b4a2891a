seed_everything: 1
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 2
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: 5.0
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  bottleneck:
    class_path: udlens.networks.Gaussian
    init_args:
      size: 6
      hidden_size: 8
      dropout: 0.1
  beta: 0.001
  gamma: null
  beta_warmup: 0.0
  samples: 1
  loss: tree
  select_by: las
  finetune: false
  encoder_learning_rate: 5.0e-05
  lstm_units: 8
  lstm_layers: 1
  arc_size: 8
  label_size: 4
  dropout: 0.33
  input_dropout: 0.3
  tag_dropout: 0.0
  learning_rate: 0.02
  weight_decay: 0.1
  schedule: one-cycle
data:
  treebank: generated:suffixing-agglutinative:sentences=60
  embeddings: /tmp/format-1-sweep/tagger
  layer: null
  pooling: mean
  release: '2.3'
  base_url: null
  split_seed: 1
  batch_words: 60
  epoch_words: null
  num_workers: 0
task: parser
base_epochs: 36
wandb:
  project: null
  entity: null
  group: null
  name: null
  tags: null
  mode: null
plane:
  enabled: true
anneal:
  beta_start: 1.6
  beta_min: 0.01
  alpha: 2.0
  max_clusters: null
  perturbation: 1.0
  min_share: 0.005
  tolerance: 0.01
  patience: 1
  max_round_epochs: 3
  merge_rule: information
  merge_threshold: null
  enabled: false
hierarchy:
  enabled: false
probes:
  train_words: 40000
  svm_examples: 4000
  stemmer: null
  enabled: false
maps:
  methods:
  - tsne
  - umap
  points: 2000
  enabled: false
