"""The two solvers: py-rattler for conda packages, and uv for those of PyPI."""
