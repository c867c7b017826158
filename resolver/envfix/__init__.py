"""Pick, lock, install and prove a PyTorch environment for multi-GPU jobs.

`envfix.api` is the Python interface. Every other module is internal.
"""

from envfix import _moved

__version__ = "0.1.0"

_moved.install()
