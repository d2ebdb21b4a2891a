# The balance study with the number of parameters held level, in place of the number of units.
name: balance-parameters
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
      - units/115-0
      - units/93-31
      - units/64-64
      - units/64-64-seed2
      - units/64-64-seed3
      - units/31-93
      - units/0-115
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
