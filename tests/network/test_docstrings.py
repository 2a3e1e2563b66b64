import doctest

import pytest

from downslope.network import network, training


@pytest.mark.parametrize("module", [network, training])
def test_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > 0
    assert failed == 0
