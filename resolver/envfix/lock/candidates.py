from envfix.check.candidates import *  # noqa: F403
