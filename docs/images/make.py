"""Draws the pictures in this folder: python docs/images/make.py"""

from pathlib import Path

import tinynet as tn
from tinynet.recipes import RECIPES


def save(figure, name):
    figure.savefig(Path(__file__).with_name(f"{name}.png"))


w, b = tn.Tensor(0.5, requires_grad=True), tn.Tensor(-1.0, requires_grad=True)
x = tn.Tensor([1.0, 4.0])
y = tn.ops.tanh(w * x + b)
loss = (y * y).sum()
loss.backward()
save(tn.draw_graph(loss, {"w": w, "b": b, "x": x, "y": y, "loss": loss}), "graph")

tn.utils.set_random_seed(0)
recipe = RECIPES["mnist-cnn"]
train, (images, labels) = map(recipe.prepare, recipe.dataset.load_data())
model = recipe.build(images.shape[1:])
model.fit(*train, recipe.batch_size, epochs=3, verbose=2)
report = tn.reports.classification_report(model, images, labels)
save(tn.plots.mistakes(report, images, count=16), "mistakes")
save(tn.plots.feature_maps(model, images[30], count=12), "feature_maps")
save(tn.plots.saliency(model, images), "saliency")
save(tn.plots.embeddings(model, images, labels), "embeddings")
