"""`envfix`, with a burn-in that passes at once. For tests whose subject is something else.

The requirements are still imported for real.
"""

import sys

from envfix.burnin import session
from envfix.burnin.report import Report, StageReport
from envfix.cli.main import main

COMMAND = {"program": __file__, "before": [sys.executable]}  # keywords for `support.cli.envfix`

if __name__ == "__main__":
    session.burn_in = lambda *_: Report("gloo", ("cpu",), (StageReport("import", "pass"),), ())
    main()
