"""Tools for seeing inside the engine."""

from tinynet.study.anomalies import detect_anomaly
from tinynet.study.graph import draw_graph
from tinynet.study.step import explain
