# The tagger paper's balance study on its 24 languages. A grid cannot pair two options, so it
# sweeps fragments. --data.treebank pins it to one treebank.
name: balance
method: grid
metric:
  name: val/upos
  goal: maximize
command:
  - ${env}
  - udlens
  - fit
  - --config
  - tagger
  - ${args}
parameters:
  config:
    values:
      - units/128-0
      - units/96-32
      - units/64-64
      - units/64-64-seed2
      - units/64-64-seed3
      - units/32-96
      - units/0-128
  data.treebank:
    values:
      - Arabic-PADT
      - Basque-BDT
      - Bulgarian-BTB
      - Chinese-GSD
      - Coptic-Scriptorium
      - Danish-DDT
      - English-EWT
      - Greek-GDT
      - Hebrew-HTB
      - Hindi-HDTB
      - Hungarian-Szeged
      - Indonesian-GSD
      - Irish-IDT
      - Italian-ISDT
      - Latvian-LVTB
      - Persian-Seraji
      - Russian-SynTagRus
      - Spanish-GSD
      - Swedish-Talbanken
      - Tamil-TTB
      - Thai-PUD
      - Turkish-IMST
      - Ukrainian-IU
      - Vietnamese-VTB
