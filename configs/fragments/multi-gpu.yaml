# Every visible GPU, with mixed precision. Each batch is shared among the GPUs, so raise
# --data.batch_words to keep them busy.
trainer:
  accelerator: cuda
  devices: -1
  strategy: ddp
  precision: bf16-mixed
