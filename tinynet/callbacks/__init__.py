"""Hooks into training."""

from tinynet.callbacks.callback import Callback, History, LambdaCallback, Logs
from tinynet.callbacks.checkpoints import BackupAndRestore, ModelCheckpoint
from tinynet.callbacks.loggers import CSVLogger, TensorBoard
from tinynet.callbacks.monitors import (
    EarlyStopping,
    LearningRateScheduler,
    ReduceLROnPlateau,
    TerminateOnNaN,
)
