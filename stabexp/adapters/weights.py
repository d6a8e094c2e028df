"""How sample weights reach an estimator and its parts, with or without metadata routing.

The weights are passed as the user's own call of `fit` would pass them, so a fit equals a plain one.
"""

import inspect
from typing import Any

import sklearn
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, get_routing_for_object

from stabexp._types import Estimator
from stabexp.errors import InputError, one_line

_USUAL_KEYWORD = "sample_weight"
_ENSEMBLES = (VotingRegressor, VotingClassifier, StackingRegressor, StackingClassifier)


def weight_keyword(estimator: Estimator) -> str:
    """The keyword under which `fit` takes sample weights, or an empty string if it takes none.

    Raises InputError for an ensemble that cannot hand them to one of its members.
    """
    parameters = inspect.signature(estimator.fit).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return _USUAL_KEYWORD if _USUAL_KEYWORD in parameters else ""
    # In scikit-learn 1.6 the ensembles name the keyword too, but only to hand it on.
    if _USUAL_KEYWORD in parameters and not isinstance(estimator, _ENSEMBLES):
        return _USUAL_KEYWORD
    router = _router_of(estimator)
    if router is not None:
        return _routed_keyword(router)
    if isinstance(estimator, Pipeline):  # the weights go to its last step
        step_name, last_step = estimator.steps[-1]
        step_keyword = weight_keyword(last_step)
        return f"{step_name}__{step_keyword}" if step_keyword else ""
    # Searches and other wrappers hand their keywords on to the one estimator that they hold.
    wrapped = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    if wrapped is not None and hasattr(wrapped, "fit"):
        return weight_keyword(wrapped)
    if isinstance(estimator, _ENSEMBLES):
        _check_members(estimator)
        return _USUAL_KEYWORD
    if isinstance(estimator, TransformedTargetRegressor):  # it defaults to LinearRegression
        return _USUAL_KEYWORD
    return ""


def weights_only_last_step(estimator: Estimator) -> bool:
    """Whether sample weights reach a pipeline's model and no step before it.

    Only metadata routing can send them elsewhere. Any other estimator is its own model.
    """
    if not isinstance(estimator, Pipeline) or _router_of(estimator) is None:
        return True
    keyword = weight_keyword(estimator)
    *earlier_steps, model = (step for _, step in estimator.steps)
    if any(_requests(step, keyword) for step in earlier_steps):
        return False
    return _requests(model, keyword)


def _requests(step: object, keyword: str) -> bool:
    return bool(get_routing_for_object(step).consumes("fit", [keyword]))


def _router_of(estimator: Estimator) -> MetadataRouter | None:
    """What routes the keywords of `fit` to the estimator's parts, if metadata routing is on."""
    if not sklearn.get_config()["enable_metadata_routing"]:
        return None
    try:
        routing = get_routing_for_object(estimator)
    except NotImplementedError as error:
        raise InputError(
            f"This {type(estimator).__name__} cannot route the weights ({one_line(error)}). "
            "Call sklearn.set_config(enable_metadata_routing=False)."
        ) from None
    return routing if isinstance(routing, MetadataRouter) else None


def _routed_keyword(router: MetadataRouter) -> str:
    """The one name, usual or an alias, under which the parts request sample weights."""
    requests = _weight_requests(router)
    names = {request for request in requests if request is not None}
    if len(names) > 1:
        raise InputError(
            f"The learner requests weights under several names ({', '.join(sorted(names))}), "
            "but there is one sample_weight. Call set_fit_request(sample_weight=True) on each "
            "part that is to get it, and set_fit_request(sample_weight=False) on the others."
        )
    if names:
        return names.pop()
    # If a part has not said whether it wants them, scikit-learn's error will name it.
    return _USUAL_KEYWORD if requests else ""


def _weight_requests(routing: MetadataRouter | MetadataRequest) -> set[str | None]:
    """The keywords under which the parts want weights in `fit`; None for one that has not said."""
    if isinstance(routing, MetadataRouter):
        return set().union(*(_weight_requests(route.router) for _, route in routing))
    request = routing.fit.requests.get(_USUAL_KEYWORD, False)
    if request is True:
        return {_USUAL_KEYWORD}
    is_alias = isinstance(request, str) and request.isidentifier()
    return {request} if is_alias or request is None else set()


def _check_members(ensemble: Estimator) -> None:
    """Without routing, a vote or a stack gives each member the usual keyword."""
    final = ("final_estimator", getattr(ensemble, "final_estimator", None))
    members: list[tuple[str, Any]] = [*ensemble.estimators, final]
    for name, member in members:
        if not hasattr(member, "fit"):  # it is dropped, or left to the default
            continue
        keyword = weight_keyword(member)
        if keyword != _USUAL_KEYWORD:
            fault = "takes sample_weight only by routing" if keyword else "takes no sample_weight"
            raise InputError(
                f"The member {name!r} of this {type(ensemble).__name__} {fault}. Replace it, or "
                "call sklearn.set_config(enable_metadata_routing=True) and choose the parts that "
                "get the weights with set_fit_request(sample_weight=True) or False."
            )
