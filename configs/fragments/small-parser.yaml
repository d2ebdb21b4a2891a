# A narrower parser and fewer epochs, for studies with many runs. Stack it after any parser recipe.
task: parser
base_epochs: 8
model:
  lstm_units: 128
  arc_size: 128
  label_size: 48
  input_dropout: 0.1
