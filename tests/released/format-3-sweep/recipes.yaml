method: grid
parameters:
  config: {values: [anneal, annotator, causal, finetune, gold-pos, iden, judge, lens, mlp, pca, tagger, tagger-paper, vib-continuous, vib-curve, vib-curve-discrete, vib-discrete, ablation, demo-parser, hierarchy, inspection, languages, maps, multi-gpu, multi-node, parser, pdi, pdi-notebook, probes, small-parser, small-tags, transfer, weight-averaging]}
command: [udlens, fit, '${args}']
