site_name: fastkern
site_dir: build/site
strict: true
theme:
  name: material
  font: false  # so that the site needs no network
  features: [navigation.sections, content.code.copy]
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            docstring_section_style: list
            filters: ["!^_", "!^(to_record|from_record|of|profile|slope|rescaled)$"]
            inherited_members: [at]
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Worked studies:
      - studies/circles.md
      - studies/wages.md
      - studies/job-training.md
      - studies/panel.md
      - studies/faults.md
      - studies/spatial-field.md
      - studies/text.md
      - studies/two-samples.md
  - Guide:
      - bandwidth.md
      - kernel-pca.md
      - regression.md
      - effects.md
      - data.md
      - large-data.md
      - model-files.md
      - from-scikit-learn.md
      - from-r.md
  - Reference:
      - reference/kernels.md
      - reference/bandwidth.md
      - reference/pca.md
      - reference/regression.md
      - reference/plot.md
      - reference/sklearn.md
      - reference/other.md
  - Project:
      - benchmarks.md
      - architecture.md
