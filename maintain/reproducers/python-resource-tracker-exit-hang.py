"""The interpreter does not exit while a forked child lives.

bad: python=3.13.13
good: python=3.13.14
"""

import subprocess
import sys

JOB = """
import os, time
from multiprocessing import resource_tracker
resource_tracker.ensure_running()
if not os.fork():
    time.sleep(8)
    os._exit(0)
"""
try:
    subprocess.run(
        [sys.executable, "-c", JOB],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        timeout=5,
        check=True,
    )
    print("OK")
except subprocess.TimeoutExpired:
    print("BUG")
