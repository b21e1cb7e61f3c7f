"""Layers hold parameters, shapes and settings, and call ops."""

from tinynet.layers.activation import ELU, LeakyReLU, PReLU, ReLU, Softmax
from tinynet.layers.adapting import Normalization
from tinynet.layers.attention import MultiHeadAttention
from tinynet.layers.augmentation import (
    RandomFlip,
    RandomRotation,
    RandomTranslation,
    RandomZoom,
    Rescaling,
)
from tinynet.layers.averaging import (
    AveragePooling1D,
    AveragePooling2D,
    AveragePooling3D,
    GlobalAveragePooling1D,
    GlobalAveragePooling2D,
    GlobalAveragePooling3D,
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    GlobalMaxPooling3D,
)
from tinynet.layers.cells import RNN, GRUCell, LSTMCell, SimpleRNNCell
from tinynet.layers.conv import Conv1D, Conv2D, Conv3D
from tinynet.layers.conv_transpose import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from tinynet.layers.core import Activation, Dense, Dropout, Flatten
from tinynet.layers.depthwise import (
    DepthwiseConv1D,
    DepthwiseConv2D,
    SeparableConv1D,
    SeparableConv2D,
)
from tinynet.layers.embedding import Embedding
from tinynet.layers.functions import Lambda
from tinynet.layers.images import CenterCrop, RandomBrightness, RandomContrast, RandomCrop, Resizing
from tinynet.layers.input import Input, InputLayer
from tinynet.layers.layer import Layer
from tinynet.layers.merging import (
    Add,
    Average,
    Concatenate,
    Dot,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
    add,
    average,
    concatenate,
    dot,
    maximum,
    minimum,
    multiply,
    subtract,
)
from tinynet.layers.noise import (
    ActivityRegularization,
    AlphaDropout,
    GaussianDropout,
    GaussianNoise,
    SpatialDropout1D,
    SpatialDropout2D,
    SpatialDropout3D,
)
from tinynet.layers.normalization import (
    BatchNormalization,
    GroupNormalization,
    LayerNormalization,
    UnitNormalization,
)
from tinynet.layers.pooling import MaxPooling1D, MaxPooling2D, MaxPooling3D
from tinynet.layers.recurrent import GRU, LSTM, SimpleRNN
from tinynet.layers.reshaping import (
    Cropping1D,
    Cropping2D,
    Cropping3D,
    Identity,
    Permute,
    Reshape,
    UpSampling1D,
    UpSampling2D,
    ZeroPadding1D,
    ZeroPadding2D,
    ZeroPadding3D,
)
from tinynet.layers.sequences import Masking, RepeatVector
from tinynet.layers.wrappers import Bidirectional, TimeDistributed

# Keras's other spellings
Convolution1D, Convolution2D, Convolution3D = Conv1D, Conv2D, Conv3D
Convolution1DTranspose = Conv1DTranspose
Convolution2DTranspose = Conv2DTranspose
Convolution3DTranspose = Conv3DTranspose
SeparableConvolution1D, SeparableConvolution2D = SeparableConv1D, SeparableConv2D
MaxPool1D, MaxPool2D, MaxPool3D = MaxPooling1D, MaxPooling2D, MaxPooling3D
AvgPool1D, AvgPool2D, AvgPool3D = AveragePooling1D, AveragePooling2D, AveragePooling3D
GlobalMaxPool1D = GlobalMaxPooling1D
GlobalMaxPool2D = GlobalMaxPooling2D
GlobalMaxPool3D = GlobalMaxPooling3D
GlobalAvgPool1D = GlobalAveragePooling1D
GlobalAvgPool2D = GlobalAveragePooling2D
GlobalAvgPool3D = GlobalAveragePooling3D
