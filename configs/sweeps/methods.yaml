# The supplement's grid: method by layer by its nine treebanks. For ELMo, add
#   --data.embeddings FOLDER --parameter 'data.layer=[0, 1, 2]'
name: methods
method: grid
metric:
  name: val/las
  goal: maximize
command:
  - ${env}
  - udlens
  - fit
  - --config
  - parser
  - ${args}
parameters:
  config:
    values: [iden, pca, mlp, vib-continuous, gold-pos, vib-discrete]
  data.layer:
    values: [0, 7, 12]
  data.treebank:
    values:
      - Arabic-PADT
      - Chinese-GSD
      - English-EWT
      - French-GSD
      - Hindi-HDTB
      - Italian-ISDT
      - Portuguese-Bosque
      - Russian-GSD
      - Spanish-AnCora
