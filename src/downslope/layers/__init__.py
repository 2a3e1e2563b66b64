"""The kinds of layer, a file for each. A kind that is exported here can be saved and loaded."""

from downslope.engine.layer import Layer as Layer
from downslope.layers.activation import Activation as Activation
from downslope.layers.augment import Augment as Augment
from downslope.layers.average_pool import AveragePool as AveragePool
from downslope.layers.batch_norm import BatchNorm as BatchNorm
from downslope.layers.conv import Conv as Conv
from downslope.layers.dense import Dense as Dense
from downslope.layers.dropout import Dropout as Dropout
from downslope.layers.layer_norm import LayerNorm as LayerNorm
from downslope.layers.max_pool import MaxPool as MaxPool
from downslope.layers.periodic_embedding import PeriodicEmbedding as PeriodicEmbedding
from downslope.layers.residual import Residual as Residual
from downslope.layers.scale import Scale as Scale
