# Which layer of a 12-layer encoder gives syntax most cheaply: a whole trade-off curve for each.
# udlens report draws them as one figure, of the score at equal rates by layer.
name: layer-curves
method: grid
metric:
  name: curve/score_at_3
  goal: maximize
command:
  - ${env}
  - udlens
  - fit
  - --config
  - vib-curve
  - ${args}
parameters:
  data.layer:
    values: [0, 2, 4, 6, 8, 10, 12]
  data.treebank:
    value: Hungarian-Szeged
