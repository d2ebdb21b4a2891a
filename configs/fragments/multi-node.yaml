# DDP across machines, under torchrun or SLURM. Stack it after multi-gpu, and set
# --trainer.num_nodes if there are not two.
trainer:
  strategy: ddp
  num_nodes: 2
