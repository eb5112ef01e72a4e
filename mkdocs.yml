site_name: augd
site_description: Fast augmentation of microscopy and medical images and volumes, from any DataLoader worker
use_directory_urls: false
hooks: [tools/manual.py]
extra_css: [site.css]
watch: [README.md, client]

# The site needs no network, so it has no web fonts, and no feature that loads a script from elsewhere.
theme:
  name: material
  font: false
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

validation:
  nav: {omitted_files: warn, absolute_links: warn}
  links: {anchors: warn, absolute_links: warn, unrecognized_links: warn}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  # Words end at punctuation too, so that a search finds a name inside code such as `augd.Flip(p=1)`.
  - search: {separator: '[\s\-.,:;=()\[\]{}"`/]+'}
  - mkdocstrings:
      handlers:
        python:
          paths: [client, protocol]
          options:
            extensions: [tools/signatures.py]
            preload_modules: [augd_protocol]
            docstring_style: google
            docstring_options: {returns_multiple_items: false, warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

not_in_nav: /repository/

nav:
  - Home: index.md
  - Getting started:
      - Tutorial: tutorial.md
      - Concepts: concepts.md
      - Gallery: gallery.md
      - Previewing a pipeline: preview.md
      - Recipes: recipes.md
  - Guides:
      - Files and predictions: files.md
      - Sampling patches: patches.md
      - Points, boxes and inverting: geometry.md
      - Datasets in memory: sharing.md
      - Pipeline files: pipeline-files.md
  - Other libraries:
      - Switching to augd: switching.md
      - MONAI: monai.md
      - TorchIO: torchio.md
      - torchvision: torchvision.md
      - augmend: augmend.md
      - nnU-Net: nnunet.md
      - StarDist and Cellpose: stardist-cellpose.md
      - Lightning and Hugging Face: trainers.md
  - Running augd:
      - Installing and platforms: platforms.md
      - The server: server.md
      - Docker and systemd: docker.md
      - Several GPUs and clusters: scale.md
      - Speed: speed.md
      - Troubleshooting: troubleshooting.md
  - Reference:
      - All names: reference.md
      - Pipelines and draws: reference/pipeline.md
      - Samples and targets: reference/targets.md
      - Spatial transforms: reference/spatial.md
      - Intensity transforms: reference/intensity.md
      - Other transforms: reference/other-transforms.md
      - PyTorch datasets: reference/pytorch.md
      - Files: reference/files.md
      - Adapters and recipes: reference/adapters.md
      - The augmend interface: reference/augmend.md
      - Errors and warnings: reference/errors.md
  - Internals:
      - Design: design.md
      - Extending augd: extending.md
      - Wire protocol: protocol.md
