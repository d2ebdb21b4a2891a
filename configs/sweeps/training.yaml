# A Bayesian search of the parser's training settings.
name: training
method: bayes
run_cap: 30
metric:
  name: val/las
  goal: maximize
command:
  - ${env}
  - udlens
  - fit
  - --config
  - vib-continuous
  - ${args}
parameters:
  model.learning_rate:
    distribution: log_uniform_values
    min: 0.0005
    max: 0.01
  model.weight_decay:
    distribution: log_uniform_values
    min: 0.001
    max: 0.3
  model.dropout:
    distribution: uniform
    min: 0.1
    max: 0.5
  model.input_dropout:
    distribution: uniform
    min: 0.0
    max: 0.4
  model.lstm_layers:
    values: [2, 3]
  data.batch_words:
    distribution: q_uniform
    min: 200
    max: 1000
    q: 100
  data.treebank:
    value: Hungarian-Szeged
