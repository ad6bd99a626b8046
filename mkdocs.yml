site_name: gbdt_gpu
theme:
  name: readthedocs
  highlightjs: false # which is fetched from another host
markdown_extensions:
  - codehilite: { noclasses: true, guess_lang: false }
extra_css: [site.css]
exclude_docs: "*.py\n__pycache__/"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: README.md
  - Learn:
      - tutorial.md
      - boosting.md
  - Guides:
      - tuning.md
      - imbalance.md
      - insurance.md
      - forecasting.md
      - ranking.md
      - survival.md
      - deploying.md
      - from-lightgbm.md
  - Topics:
      - training.md
      - losses.md
      - defaults.md
      - tables.md
      - derived-features.md
      - explaining.md
      - vector-leaves.md
      - retraining.md
      - streaming.md
      - cluster.md
      - devices.md
      - serving.md
      - exchange.md
  - Reference:
      - parameters.md
      - Methods and functions: api.md
      - command-line.md
      - model-file.md
      - benchmarks.md
      - architecture.md
