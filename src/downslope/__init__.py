"""Train small neural networks and minimise NumPy functions by gradient descent."""

from importlib import import_module
from typing import TYPE_CHECKING

from downslope._version import __version__ as __version__

if TYPE_CHECKING:
    from downslope import layers as layers
    from downslope import plot as plot
    from downslope._checks import InputError as InputError
    from downslope.data.notes import DataWarning as DataWarning
    from downslope.derivatives import *  # noqa: F403
    from downslope.descent import *  # noqa: F403
    from downslope.descent.rules import *  # noqa: F403
    from downslope.estimators import *  # noqa: F403
    from downslope.evaluation.explaining.explanation import Explanation as Explanation
    from downslope.fitting import *  # noqa: F403
    from downslope.losses import *  # noqa: F403
    from downslope.network import *  # noqa: F403
    from downslope.workflow.experiments import experiment as experiment
    from downslope.workflow.results import ExperimentResult as ExperimentResult

# Names load on first use: Numba, scikit-learn and Matplotlib each take longer to import than
# many calls take to run.
_NAMES = {
    "losses": "sum_squared_error cross_entropy softmax_cross_entropy kl_divergence entropy"
    " binary_cross_entropy sigmoid_cross_entropy mean_squared_error mean_absolute_error huber"
    " gaussian_nll poisson_nll softmax sigmoid",
    "derivatives": "derivative partial_derivative gradient jacobian hessian check_gradient"
    " assert_gradient Estimate GradientCheck grad value_and_grad",
    "descent": "CosineDecay ExponentialDecay OneCycle StepDecay minimize find_minima scipy_method",
    "evaluation.explaining.explanation": "Explanation",
    "fitting": "curve_fit least_squares maximum_likelihood CurveFit CurveFits FitResult",
    "network": "Network train History OwnLoss find_learning_rate learning_rate_search",
    "_checks": "InputError",
    "data.notes": "DataWarning",
    "estimators": "MLPClassifier MLPRegressor ImageClassifier DivergedError load",
    "workflow.experiments": "experiment",
    "workflow.results": "ExperimentResult",
}
_PACKAGE_OF = {name: package for package, names in _NAMES.items() for name in names.split()}

_SUBPACKAGES = ("layers", "plot")

if not TYPE_CHECKING:

    def _rules() -> list[str]:
        exported = vars(import_module("downslope.descent.rules"))
        return [name for name, value in exported.items() if isinstance(value, type)]

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return [*_PACKAGE_OF, *_rules(), *_SUBPACKAGES]
        if name in _SUBPACKAGES:
            return import_module(f"downslope.{name}")
        if name not in _PACKAGE_OF and not (name[:1].isupper() and name in _rules()):
            raise AttributeError(f"module 'downslope' has no attribute {name!r}")
        package = import_module(f"downslope.{_PACKAGE_OF.get(name, 'descent.rules')}")
        value = globals()[name] = getattr(package, name)
        return value

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
