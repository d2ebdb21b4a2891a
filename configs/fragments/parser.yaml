# Names the task alone, for sweeps that take the recipe as a parameter.
task: parser
