import os

import pytest


@pytest.fixture(scope="session")
def keras():
    """Keras on TensorFlow, the oracle. CI must have it; elsewhere its tests skip."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if not os.environ.get("CI"):
        pytest.importorskip("tensorflow", reason='needs Keras: pip install ".[parity]"')
    import keras

    return keras
