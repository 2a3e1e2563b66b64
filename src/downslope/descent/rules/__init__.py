"""Update rules, shared by `minimize` and `train`. A rule exported here is also `downslope.NAME`."""

from downslope.descent.rules.adagrad import AdaGrad as AdaGrad
from downslope.descent.rules.adam import Adam as Adam
from downslope.descent.rules.muon import Muon as Muon
from downslope.descent.rules.optimizer import Optimizer as Optimizer
from downslope.descent.rules.rmsprop import RMSprop as RMSprop
from downslope.descent.rules.sgd import SGD as SGD
