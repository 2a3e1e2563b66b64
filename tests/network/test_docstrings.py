import doctest

import pytest

from downslope.network import network
from downslope.network.training import api


@pytest.mark.parametrize("module", [network, api])
def test_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > 0
    assert failed == 0
