"""Bounded memory of ids."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic

from typing_extensions import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", default=None)

_CAPACITY = 1024


class Recent(OrderedDict[K, V], Generic[K, V]):
    """A dict that keeps only the 1,024 keys that were put in it last."""

    def put(self, key: K, value: V) -> None:
        """Set a key, and make it the newest."""
        self[key] = value
        self.move_to_end(key)
        if len(self) > _CAPACITY:
            self.popitem(last=False)
