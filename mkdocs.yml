site_name: slotkit
site_description: Slot-attention models as plug-ins
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
exclude_docs: write_parts.py
nav:
  - Use a model:
      - Getting started: index.md
      - Segment your photos: segment.md
      - Find objects: objects.md
      - Follow objects through video: video.md
      - Export to ONNX: export.md
      - From TIFFs to a score: microscopy.md
      - Calibrate: calibrate.md
      - Reports, scores and slots: scoring.md
      - Concepts: concepts.md
  - Train:
      - Pascal VOC: voc.md
      - The default model: distillation.md
      - Clips: clips.md
      - Your own data: your-data.md
      - Data sets: datasets.md
      - Runs and the cache: runs.md
      - Sweeps and tables: sweeps.md
      - Several processes: scaling.md
      - Troubleshooting: troubleshooting.md
      - The papers' experiments: papers.md
      - DINOSAUR and SPOT: baselines.md
      - Fine-tuning the ViT: fine-tuning.md
      - Compositional generalisation: generalisation.md
      - Identifiability: identifiability.md
      - Generating scenes: generation.md
  - Extend:
      - From an idea to a table: tutorial.md
      - Write a grouper: write-a-grouper.md
      - Add any other part: other-parts.md
      - Hand tensors from part to part: extras.md
      - Contributing: contributing.md
  - Reference:
      - Configuration: configuration.md
      - Parts: parts.md
      - API: api.md
      - Results: results.md
      - Performance: performance.md
      - Changelog: changelog.md
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
