"""The peers' names, as reports and `--without` have them."""

PYG = "PyG"
DGL = "DGL"
MKL = "MKL"
SCIPY = "SciPy"
TORCH_CSR = "torch CSR"
TORCH_MATMUL = "torch a@x"

OPTIONAL = (PYG, DGL, MKL, SCIPY, TORCH_CSR, TORCH_MATMUL)
