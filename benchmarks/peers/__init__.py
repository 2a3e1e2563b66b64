"""The same network and training job in Downslope and in each peer.

Each builder takes a `Case` and its rows, and returns a function that runs one more shuffled epoch
and gives that epoch's mean loss; or None if the peer cannot run the case. All start from the same
weights.
"""

from benchmarks.peers.cases import CORES, Case, dense, with_downslope, with_scikit_learn
from benchmarks.peers.in_jax import jax_predictor, with_jax
from benchmarks.peers.in_pytorch import pytorch_predictor, with_pytorch

__all__ = [
    "CORES",
    "Case",
    "dense",
    "jax_predictor",
    "pytorch_predictor",
    "with_downslope",
    "with_jax",
    "with_pytorch",
    "with_scikit_learn",
]
