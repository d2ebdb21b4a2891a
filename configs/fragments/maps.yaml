# t-SNE and UMAP maps of token and type tags.
task: parser
maps:
  enabled: true
