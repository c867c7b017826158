"""Pick, lock, install and prove a PyTorch environment for multi-GPU jobs.

`envfix.api` is the Python interface. Every other module is internal.
"""

__version__ = "0.1.0"
