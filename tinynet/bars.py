"""tqdm's progress bar, without its lock between processes.

Making that lock settles `multiprocessing`'s start method. On macOS, and from Python 3.14, it also
starts a process, which warns of a leak after Ctrl-C.
"""

from tqdm.std import TqdmDefaultWriteLock, tqdm


class Bar(tqdm):
    pass


Bar.set_lock(TqdmDefaultWriteLock.th_lock)
