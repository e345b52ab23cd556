# The newest Python, on which `make test` runs once more. The machine's own is the oldest.
micromamba create --quiet --yes --prefix "$scratch/python-3.14" --channel conda-forge python=3.14
newest=$scratch/newest
.venv/bin/uv venv --quiet --python "$scratch/python-3.14/bin/python" "$newest"
.venv/bin/uv pip install --quiet --system-certs --compile-bytecode --python "$newest" --editable '.[dev]' pip
touch "$newest/.installed"
