"""Changes an environment, proves the change, and repairs what the proof finds.

`up.py` and `fix.py` each give `loop.repair` a planner. Start reading at `loop.py`.
"""
