"""Keras's file formats, both ways. Loading runs no code from a file."""

from tinynet import models, utils
from tinynet.saving import backup
from tinynet.saving.architecture import clone_model, model_from_json
from tinynet.saving.formats import load_model, load_weights, save_model, save_weights
from tinynet.saving.keras2 import keras2_hard_sigmoid
from tinynet.saving.objects import FAMILIES, deserialize_keras_object, serialize_keras_object
from tinynet.utils.registry import (
    custom_object_scope,
    get_custom_objects,
    register_keras_serializable,
)

# Keras's scripts look for these in modules that lie below this package.
vars(models).update({f.__name__: f for f in (clone_model, load_model, model_from_json, save_model)})
vars(utils).update({f.__name__: f for f in (serialize_keras_object, deserialize_keras_object)})
for family, _ in FAMILIES.values():
    vars(family).update(serialize=serialize_keras_object, deserialize=deserialize_keras_object)
