"""The classification report, against scikit-learn."""

import csv

import numpy as np
import pytest
from tinynet.reports import Report, classification_report

import tinynet as tn
from tinynet import layers


@pytest.mark.parametrize(("units", "activation"), [(5, "softmax"), (5, None), (1, "sigmoid")])
def test_it_agrees_with_scikit_learn(units, activation, backend, rng):
    metrics = pytest.importorskip("sklearn.metrics")
    model = tn.Sequential([tn.Input((6,)), layers.Dense(units, activation)])
    classes = list(range(max(units, 2)))
    if units > 1:  # class 0 is never predicted, and class 4 never occurs
        model.layers[0].bias.assign([-9, 0, 0, 0, 0])
    x, y = rng.normal(size=(300, 6)), rng.choice(classes[:4], 300)
    report = classification_report(model, x, y)

    outputs = model.predict(x, verbose=0)
    outputs = outputs if activation else tn.ops.softmax(outputs).numpy()
    predicted = outputs.argmax(1) if units > 1 else outputs[:, 0] > 0.5
    expected = metrics.precision_recall_fscore_support(
        y, predicted, labels=classes, zero_division=0
    )
    np.testing.assert_allclose(
        [report.precision, report.recall, report.f1, report.support], expected
    )
    assert (report.confusion_matrix == metrics.confusion_matrix(y, predicted, labels=classes)).all()
    assert report.accuracy == pytest.approx(metrics.accuracy_score(y, predicted))
    assert report.loss == pytest.approx(metrics.log_loss(y, outputs, labels=classes), 1e-5)
    one_hot = tn.utils.to_categorical(y, len(classes))
    assert classification_report(model, x, one_hot).to_dict() == report.to_dict()


@pytest.mark.parametrize(
    ("y", "names", "cause"),
    [([0, 3], None, "label 3"), ([0], None, "1 labels"), ([0, 1], "ab", "2 are named")],
)
def test_what_does_not_fit_is_named(y, names, cause):
    with pytest.raises(ValueError, match=cause):
        classification_report(tn.Sequential([layers.Dense(3)]), np.ones((2, 4)), y, names)


def test_names_stay_text_in_a_spreadsheet():
    report = Report(np.array([0, 1]), np.array([[0.2, 0.8], [0.1, 0.9]]), ["=1+1", 'a,"b"'])
    assert list(csv.reader(report.to_csv(["@x.png", "y.png"]).splitlines()))[1:] == [
        ["'@x.png", "'=1+1", 'a,"b"', "0", "0.8000"],
        ["y.png", 'a,"b"', 'a,"b"', "1", "0.9000"],
    ]
