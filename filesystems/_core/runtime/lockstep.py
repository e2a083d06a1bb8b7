"""Taking a group of files through the same steps together.

The way of one small file runs through more Python than a processor's caches hold. Doing each step for the
whole group before the next takes about a quarter less time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable
from itertools import zip_longest
from typing import TypeVar

R = TypeVar("R")

#: The work on one file. A bare `yield` ends a step.
Steps = Generator[None, None, R]


def in_lockstep(group: Iterable[Steps[object]]) -> None:
    """Run each to its end. None may raise, or the others are left half done."""
    deque(zip_longest(*group), maxlen=0)
