"""Pictures of training, data and models. Each returns a matplotlib figure and needs no display."""

from tinynet.plots.attribution import adversarial_example, grad_cam, saliency
from tinynet.plots.curves import LiveHistory, history
from tinynet.plots.health import UpdateRatios, activation_histograms, update_ratios
from tinynet.plots.inside import feature_maps, filters, gradient_sizes
from tinynet.plots.projection import embeddings
from tinynet.plots.results import confusion_matrix, mistakes, predictions, samples
