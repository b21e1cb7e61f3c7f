"""Pictures of training, data and models. Each returns a matplotlib figure and needs no display."""

from tinynet.plots.curves import LiveHistory, history
from tinynet.plots.inside import feature_maps, filters, gradient_sizes
from tinynet.plots.results import confusion_matrix, mistakes, predictions, samples
