# PDI with its null, its controls and its figures.
task: tagger
pdi:
  enabled: true
