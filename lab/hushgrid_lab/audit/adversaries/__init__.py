"""The adversaries that come with hushgrid, and the interface for one's own."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Literal

from hushgrid_lab.audit.adversaries.interface import Adversary, Examples, Guess, Guesser, Seen
from hushgrid_protocol.errors import InputError

__all__ = ["MODELS", "Adversary", "Examples", "Guess", "Guesser", "Seen", "built_in"]

NETWORKS = ("cnn", "gru", "cnn-lstm")
MODELS = ("trees", "knn", *NETWORKS)
Size = Literal["small", "paper"]


def built_in(names: Iterable[str] = MODELS, size: Size = "small") -> dict[str, Adversary]:
    """Return the named adversaries, without the networks if torch is not installed."""
    from hushgrid_lab.audit.adversaries import knn, trees

    found: dict[str, Adversary] = {}
    for name in names:
        if name not in MODELS:
            raise InputError(f"there is no model called {name!r}; choose from {', '.join(MODELS)}")
        if name not in NETWORKS:
            found[name] = trees.train if name == "trees" else knn.train
        elif find_spec("torch"):
            from hushgrid_lab.audit.adversaries.networks import Network

            found[name] = Network(name, size)
    return found
