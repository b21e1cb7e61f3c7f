"""Models: layers put together, with the loop that trains them. `saving` adds Keras's functions."""

from tinynet.models.model import Model
from tinynet.models.sequential import Sequential
