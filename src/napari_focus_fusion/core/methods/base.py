"""What a fusion method must provide."""

from abc import abstractmethod

from ..decision.strategy import Strategy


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
