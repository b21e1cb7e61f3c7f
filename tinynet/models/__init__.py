"""Models: layers put together, with the loop that trains them."""

from tinynet.models.model import Model
from tinynet.models.sequential import Sequential
from tinynet.saving import clone_model, load_model, model_from_json, save_model
