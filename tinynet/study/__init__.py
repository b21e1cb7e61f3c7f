"""Tools for seeing inside the engine."""

import sys

from tinynet import utils
from tinynet.plots.probes import adversarial_images, grad_cam_maps, saliency_maps
from tinynet.study import reports
from tinynet.study.anomalies import detect_anomaly
from tinynet.study.diagram import plot_model
from tinynet.study.graph import draw_graph
from tinynet.study.step import explain

sys.modules["tinynet.reports"] = reports  # its public name, for `import` and for pickles
vars(utils).update(plot_model=plot_model)  # where Keras has it, which lies below this package
