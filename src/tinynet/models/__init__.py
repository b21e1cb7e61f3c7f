"""Models: layers put together, with the loop that trains them."""

from tinynet.models.model import Model
from tinynet.models.sequential import Sequential
