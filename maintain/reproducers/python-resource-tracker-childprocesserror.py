"""A forked child prints a traceback as it exits.

bad: python=3.13.9
good: python=3.13.10
"""

import subprocess
import sys

JOB = """
import os
from multiprocessing import resource_tracker
resource_tracker.ensure_running()
if os.fork():
    os.wait()
"""
errors = subprocess.run(
    [sys.executable, "-c", JOB], capture_output=True, text=True, check=True
).stderr
print("BUG" if "ChildProcessError" in errors else "OK")
