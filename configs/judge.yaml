# Score a language model on minimal pairs. `udlens judge` is short for this recipe.
task: judge
