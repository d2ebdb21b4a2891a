# PDI, and dev accuracy as units are silenced.
task: tagger
pdi:
  enabled: true
  ablation: true
