from envfix.check.target import *  # noqa: F403
