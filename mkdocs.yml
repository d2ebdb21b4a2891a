site_name: udlens
site_description: What neural models know about syntax, on any Universal Dependencies treebank
use_directory_urls: false # so that the built site also opens from the disk

nav:
  - Start here:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Concepts: concepts.md
      - Recipes: recipes.md
  - Study a language model:
      - The lens: lens.md
      - Minimal pairs: pairs.md
      - What a model uses: interventions.md
      - Circuits: circuits.md
      - The nats that a model uses: channel.md
      - Sparse dictionaries: dictionaries.md
      - Comparisons: comparisons.md
  - Train a parser or a tagger:
      - Compressing word vectors: curve.md
      - Targets and treebanks: targets.md
      - The bottleneck study: bottleneck-study.md
      - The character-level study: character-study.md
  - Run experiments:
      - Encoders: encoders.md
      - Reports: report.md
      - W&B and sweeps: sweeps.md
      - GPUs and resuming: gpus.md
      - Using udlens from Python: python.md
  - Reference:
      - Methods: methods.md
      - Files: files.md
      - Benchmarks: benchmarks.md
      - API reference: reference.md
      - Architecture: architecture.md

hooks: [docs/mkdocs_hooks.py]
watch: [README.md]
exclude_docs: |
  *.py
  __pycache__/

# `mkdocs build --strict` fails on each of these.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the default fonts come from the network
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # Anchors as GitHub makes them, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # read the source, and import nothing
            extensions: [docs/declared_api.py]
            filters: public # what `__all__` declares
            members_order: [__all__, source]
            show_if_no_docstring: true
            show_root_heading: true
            show_attribute_values: false
            show_source: false
            show_submodules: true
            show_symbol_type_heading: true
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
