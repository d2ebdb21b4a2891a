# An annealed parser's tree of tags.
task: parser
hierarchy:
  enabled: true
