# Which layer of a 12-layer encoder parses best.
name: layer
method: grid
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
  data.layer:
    values: [0, 2, 4, 6, 7, 8, 10, 12]
  data.treebank:
    value: Hungarian-Szeged
