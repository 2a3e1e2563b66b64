"""The layers and starting weights of a table's network."""

from downslope._checks import Array
from downslope.estimators.defaults.recipe import Recipe
from downslope.layers import Activation, Dense, Layer, PeriodicEmbedding, Scale
from downslope.network import Network
from downslope.network.rows import Features, Rows

FREQUENCIES = 8  # cosines of each column, in the periodic embedding
WAVES = 3  # learned mixes of those cosines, which the first layer reads

# Factors on the first layer's starting weights. All but the first multiply that one.
_FIRST_LAYER_SCALE = 0.6  # so that what the layer learns soon outweighs its random start
_SPARSE_SCALE = 0.5  # A category is seen in few rows, so its random start would linger.
_BIN_SCALE = 0.1  # So is a bin, and a column has dozens of them.
_WAVE_SCALE = 0.5  # The waves start random too, and mean nothing until they are learned.


def untrained_network(
    recipe: Recipe, features: Features, rows: Rows, biases: Array, output: str | None, seed: int
) -> Network:
    """A network for such `rows`, whose logits are `biases`."""
    sparse, dense = rows.sparse_width, rows.numbers.shape[1]
    numbers_end = sparse + dense
    inputs, layers = numbers_end + len(features.picks), list[Layer]()
    if recipe.periodic_sigma:
        columns = sparse, numbers_end
        layers.append(PeriodicEmbedding(FREQUENCIES, WAVES, recipe.periodic_sigma, columns))
    if recipe.scale_speed and dense and recipe.hidden_layer_sizes:
        layers.append(Scale(recipe.scale_speed, sparse))
    for depth, units in enumerate(recipe.hidden_layer_sizes):
        elementwise = recipe.elementwise_first and not depth
        layers += [Dense(units, elementwise=elementwise), Activation(recipe.activation)]
    layers.append(Dense(len(biases)))
    network = Network.from_layers(
        inputs, layers, output=output, features=features, random_state=seed
    )
    first = network.weights[0]
    # Only some inputs are non-zero at a time, so the usual scale for this many is too small.
    active = max(1.0, dense + rows.entries_in_a_row)
    first *= _FIRST_LAYER_SCALE * (len(first) / active) ** 0.5
    first[:sparse] *= _SPARSE_SCALE
    first[numbers_end:inputs] *= _BIN_SCALE
    first[inputs:] *= _WAVE_SCALE
    network.weights[-1][:], network.biases[-1][:] = 0, biases
    return network
