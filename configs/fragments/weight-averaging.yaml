# Validate and keep an exponential moving average of the weights.
trainer:
  callbacks+:
    - class_path: lightning.pytorch.callbacks.EMAWeightAveraging
      init_args:
        decay: 0.98
