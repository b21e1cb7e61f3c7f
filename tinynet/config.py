"""Keras's global settings. Here each has one value, and asking for another is an error."""

from tinynet.backend import backend as backend
from tinynet.backend import epsilon as epsilon
from tinynet.backend import floatx as floatx
from tinynet.backend import image_data_format as image_data_format
from tinynet.backend import set_floatx as set_floatx
from tinynet.backend import set_image_data_format as set_image_data_format


def is_traceback_filtering_enabled() -> bool:
    """False: a traceback always has all its frames."""
    return False


def disable_traceback_filtering() -> None:
    """Asks for whole tracebacks, which are the only kind."""
