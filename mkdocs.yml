site_name: xops
site_description: Exact, fast array ops for NumPy, CuPy, Dask and any array-API library
use_directory_urls: false # so that the built pages open straight from the disk

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site; Pygments does the work at build time
extra_css: [theme/extra.css]
hooks: [docs/theme/reference.py]
exclude_docs: |
  theme/*.py
  __pycache__/

markdown_extensions:
  - codehilite: { guess_lang: false, noclasses: true, pygments_style: friendly }
  - toc: { permalink: true }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Ops:
      - percentiles.md
      - groups.md
      - windows.md
      - ranks.md
      - routing.md
      - gamma.md
      - guards.md
      - elementwise.md
  - Libraries:
      - arrays.md
      - frameworks.md
      - compilation.md
      - dask.md
      - gpu.md
      - xarray.md
      - nd4j.md
  - Look up:
      - recipes.md
      - coming-from.md
      - reference.md
      - benchmarks.md
      - benchmark-results.md
  - Develop:
      - design.md
      - adding-an-op.md
