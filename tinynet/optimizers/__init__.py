"""Optimizers, and schedules for their learning rates."""

from tinynet.optimizers import schedules
from tinynet.optimizers.further import Adadelta, Adagrad, Adamax, Lion, Nadam
from tinynet.optimizers.optimizer import BY_NAME, SGD, Adam, AdamW, Optimizer, RMSprop, get
