name: calibkit
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu
  - transformers>=5.17
  - charset-normalizer
  - defusedxml
  - filelock
  - hatchling
  - ipywidgets
  - jinja2
  - jupyterlab
  - matplotlib-base
  - openpyxl
  - pandas
  - platformdirs
  - pooch
  - psutil
  - scikit-learn
  - scipy
  - tqdm
  - typer
  - xlsxwriter
  - pip
  - pip:
      - wordfreq
