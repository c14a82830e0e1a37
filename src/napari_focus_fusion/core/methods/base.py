"""What a fusion method must provide."""

from abc import abstractmethod
from collections.abc import Iterable

from ..base.run import Run
from ..decision.strategy import Strategy
from ..stack.planes import Planes


class Method(Strategy):
    """A way to measure focus that users can choose. Subclasses are frozen dataclasses of settings.

    A new method needs `name`, `stages`, `plane_stages`, `survey`, `measure` and `scan`.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """The name by which users choose the method."""

    @property
    def strategy(self) -> Strategy:
        """What takes the steps: the method itself, unless its settings choose among several."""
        return self

    @property
    def compares_all_planes(self) -> bool:
        """Whether one decision is made among all planes, which `prefer` and `sheet` need."""
        return True

    @property
    def is_taught(self) -> bool:
        """Whether it looks for one texture, and so must see bright things as bright."""
        return False

    def best_channel(self, channels: Iterable[Planes], run: Run) -> int | None:
        """The channel that should decide if the user names none, or None for all together."""
        return None
