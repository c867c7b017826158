"""The resource tracker of joblib's workers cannot read their messages.

bad: python=3.13.10 joblib=1.5.2
good: python=3.13.11 joblib=1.5.2
"""

import subprocess
import sys

JOB = "import joblib; joblib.Parallel(2)(joblib.delayed(abs)(number) for number in range(4))"
errors = subprocess.run(
    [sys.executable, "-c", JOB], capture_output=True, text=True, check=True
).stderr
print("BUG" if "unknown resource type" in errors else "OK")
