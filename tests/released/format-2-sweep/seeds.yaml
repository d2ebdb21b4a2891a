method: grid
metric: {name: val/las, goal: maximize}
parameters:
  seed_everything: {values: [1, 2]}
command: [udlens, fit, --config=vib-continuous, '${args}']
