"""When a recording of a step's kernels may stand in for the step's Python.

A replay runs no Python except the functions given to `backend.varying`. So it is allowed only where
all that Python is tinynet's own, and lasts only while nothing has been assigned to its objects.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, get_origin

import numpy as np

from tinynet import ops
from tinynet.autodiff import Op, Tensor
from tinynet.backend import mode
from tinynet.origins import is_ours
from tinynet.seeds import KeyStream

PLAIN = (bool, int, float, str, type(None), np.generic)
# These change as a model is used, and a recorded step reads them afresh or not at all.
BOOKKEEPING = """
added_losses build_shape declared_shape first_call given_arguments own_weights _layers _recordings
_known_outputs _first_types compiled_with history loss metadata metrics_names optimizer
stop_training first_settings iterations state _sums
"""
NO_SETTINGS = set(BOOKKEEPING.split())
HOLDINGS = operator.attrgetter("_data", "requires_grad", "regularizer")


def settings_of(part: object) -> list[str]:
    """The names of the attributes that decide what a layer, loss, metric or optimizer does."""
    return [
        name
        for name, value in vars(part).items()
        if not (name in NO_SETTINGS or name.endswith("initializer"))
        and not (name == "learning_rate" and isinstance(value, float))
    ]


def getter_of(names: list[str]) -> Callable[[dict[str, Any]], tuple[Any, ...]]:
    """`itemgetter` gives a tuple only for two names or more."""
    return operator.itemgetter(*names, names[0]) if names else lambda attributes: ()


class Snapshot:
    """A model and what it is trained with, as they were. `is_ours` says that they hold no code of
    the user's, and no setting that could change without being assigned."""

    def __init__(
        self, model: Any, others: Iterable[object] = (), modules: Iterable[ModuleType] = ()
    ) -> None:
        self.weights: list[Tensor] = model.weights
        self.is_ours = all(map(is_ours, self.weights))
        # The model holds this, so holding the model in turn would make a cycle.
        self.parts: list[Any] = []
        self.known = {id(model)}
        self.note_attributes(model)
        for part in (*itertools.islice(model.walk(), 1, None), *others):
            self.note(part)

        # An assignment to a class or to a module's function changes what the parts do, too.
        kinds = {kind for part in (model, *self.parts) for kind in type(part).__mro__[:-1]}
        self.scopes = [*map(vars, kinds), *map(vars, (ops, *modules))]
        self.is_ours &= all(is_our_code(*item) for scope in self.scopes for item in scope.items())
        self.scopes_before = [*map(dict, self.scopes)]
        self.attributes: list[Any] = [*map(vars, self.parts)]
        self.getters = [getter_of(settings_of(part)) for part in (model, *self.parts)]
        self.counts, self.values = self.counts_in(model), [*self.values_in(model)]

    def note(self, value: Any) -> None:
        if isinstance(value, tuple):
            for each in value:
                self.note(each)
        elif isinstance(value, (*PLAIN, KeyStream)):
            return
        elif not is_ours(value) or isinstance(value, Tensor | type):
            self.is_ours = False
        elif not isinstance(value, FunctionType | Op):
            self.note_part(value)

    def note_part(self, part: Any) -> None:
        if id(part) not in self.known:
            self.known.add(id(part))
            self.parts.append(part)
            self.note_attributes(part)

    def note_attributes(self, part: Any) -> None:
        self.is_ours &= is_ours(part) and not getattr(part, "run_eagerly", False)
        weights, is_model = set(getattr(part, "own_weights", ())), hasattr(part, "graph")
        for name in settings_of(part):
            value = vars(part)[name]
            is_weight = isinstance(value, Tensor) and value in weights
            is_users_note = is_model and not (callable(value) or hasattr(type(part), name))
            if not (is_weight or is_users_note):
                self.note(value)

    def counts_in(self, model: Any) -> list[int]:
        return [len(vars(model)), *map(len, self.attributes)]

    def values_in(self, model: Any) -> Iterable[Any]:
        settings: Iterable[Any] = map(operator.call, self.getters, (vars(model), *self.attributes))
        kinds = map(type, (model, *self.parts))
        return itertools.chain(kinds, *settings, *map(HOLDINGS, self.weights))

    def is_current(self, model: Any) -> bool:
        """It is asked at every call, so its loops are all in C."""
        try:
            return (
                self.counts == self.counts_in(model)
                and all(map(operator.is_, self.values_in(model), self.values))
                and self.scopes == self.scopes_before
            )
        except (KeyError, ValueError):  # a setting is gone, or a class has a new array
            return False


def is_our_code(name: str, value: Any) -> bool:
    """True also for what is no code at all, such as a number or a type."""
    function = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
    is_pythons = name.startswith("__") and name != "__call__"
    is_type = isinstance(value, type) or get_origin(value) is not None
    return is_pythons or is_type or not callable(function) or is_ours(function)


def recording_for(step: Any, make: Callable[[], Any]) -> Any:
    """The backend's record of `step`, made anew if anything has changed; None if not allowed."""
    loop = step.loop
    if mode.watcher or not loop.batches.resident:
        return None
    if step.size not in loop.unchanged:
        state = loop.optimizer.state if loop.optimizer else {}
        arrays = [slot.data for slots in state.values() for slot in slots]
        snapshot, known, _ = loop.replays.get(step.size, (None, [], None))
        is_same = len(arrays) == len(known) and all(map(operator.is_, arrays, known))
        if not (snapshot and is_same and snapshot.is_current(loop.model)):
            snapshot = snapshot_of(loop)
            loop.replays[step.size] = snapshot, arrays, make() if snapshot.is_ours else None
        loop.unchanged.add(step.size)
    return loop.replays[step.size][-1]


def snapshot_of(loop: Any) -> Snapshot:
    weights = loop.model.weights
    for w in weights:
        w.data  # noqa: B018  (which moves it to the backend in use)
    scorers = [term.function for term in loop.objective.terms]
    modules = {sys.modules[scorer.__module__] for scorer in scorers if is_ours(scorer)}
    others = [*scorers, *(w.regularizer for w in weights), loop.optimizer]
    return Snapshot(loop.model, others, modules)


def note_updates(step: Any) -> None:
    """A replay changes the weights without the Python that would say so."""
    if step.loop.optimizer:
        for w in step.loop.replays[step.size][0].weights:
            if w.requires_grad:
                w.note_change()
