"""Keras's global settings. Here each has one value, and asking for another is an error."""


def is_traceback_filtering_enabled() -> bool:
    """False: a traceback always has all its frames."""
    return False


def disable_traceback_filtering() -> None:
    """Asks for whole tracebacks, which are the only kind."""
