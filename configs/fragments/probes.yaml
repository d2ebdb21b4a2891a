# Probes for UPOS, transitivity, tense, number and the stem.
task: parser
probes:
  enabled: true
