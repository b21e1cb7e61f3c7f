"""Layers hold parameters, shapes and settings, and call ops."""

from tinynet.layers.conv import Conv2D
from tinynet.layers.core import Activation, Dense, Dropout, Flatten
from tinynet.layers.input import Input
from tinynet.layers.layer import Layer
from tinynet.layers.pooling import MaxPooling2D
