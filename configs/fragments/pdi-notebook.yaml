# PDI as the authors' notebook computes their Table 4: every UPOS, and no one-character words.
task: tagger
pdi:
  enabled: true
  excluded_tags: []
  min_length: 2
