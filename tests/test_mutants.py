"""The tests can fail."""

import pytest
from helpers import python


@pytest.mark.slow
def test_every_broken_rule_and_kernel_is_noticed():
    assert python("tests/mutate.py").stdout.count("faults caught") == 3
