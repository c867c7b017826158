"""Passing a descriptor to another process, as a DataLoader worker does with each batch, hangs.

bad: python=3.6.5
good: python=3.6.6
"""

import threading
from multiprocessing import resource_sharer

receiver = threading.Thread(target=resource_sharer.DupFd(1).detach, daemon=True)
receiver.start()
receiver.join(5)
print("BUG" if receiver.is_alive() else "OK")
