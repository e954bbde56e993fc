# The packages that rf.patch stands in for, with the torch that conda-forge built them for.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.7.1=cpu*
  - pytorch_geometric
  - pyg-lib
  - pytorch_scatter
  - pytorch_cluster
  - python-xxhash
  - psutil
  - scipy
  - pytest
