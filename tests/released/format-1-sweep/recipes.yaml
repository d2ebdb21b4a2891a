method: grid
parameters:
  config: {values: [anneal, finetune, gold-pos, iden, mlp, pca, tagger, tagger-paper, vib-continuous, vib-discrete, ablation, demo-parser, hierarchy, maps, multi-gpu, multi-node, parser, pdi, pdi-notebook, probes, small-parser, weight-averaging]}
command: [udlens, fit, '${args}']
