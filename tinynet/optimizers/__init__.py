"""Optimizers, and schedules for their learning rates."""

from tinynet.optimizers import schedules
from tinynet.optimizers.further import Adadelta, Adagrad, Adamax, Lion, Nadam
from tinynet.optimizers.optimizer import Optimizer
from tinynet.optimizers.usual import BY_NAME, SGD, Adam, AdamW, RMSprop, get
