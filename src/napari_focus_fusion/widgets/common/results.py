"""The base of the widgets that work on a result."""

from collections.abc import Iterable, Sequence
from typing import Any

from magicgui.widgets import Widget

from ...core.base.errors import FusionError
from ..specimen.canvas import one_view
from ..specimen.mosaic import NO_PLANES, Mosaic
from ..specimen.specimen import Fusion
from ..tasks import notifying
from .controls import choice, distinct, offer
from .files import Offers
from .panel import Panel

UNSAVED = "• "
"""What leads the name of anything that is not saved."""

_NO_RESULT = ""


class ResultPanel(Panel):
    """A panel that follows the current result. Its drop-down leads to any other."""

    needs_planes = True
    """Whether it has nothing to offer for a mosaic."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.result = choice("Result", "The results of all specimens. A dot marks unsaved work.")
        self._shown: tuple[Any, ...] = ()
        self.offers = Offers(self)
        self.result.changed.connect(self._on_choice)

    def lay_out(
        self, body: Iterable[Any], footer: Iterable[Widget] = (), starters: Sequence[Widget] = ()
    ) -> None:
        """Lead with any offer to come back to earlier work."""
        super().lay_out([*self.offers.buttons, *body], footer, starters)

    @property
    def fusion(self) -> Fusion | None:
        """The current result."""
        fusion = self.session.result
        return None if self.needs_planes and isinstance(fusion, Mosaic) else fusion

    @property
    def channel(self) -> int:
        """The channel of the selected layer, which matters if each has a map of its own."""
        role = self.fusion and self.fusion.roles.get(self.viewer.layers.selection.active)
        return role.channel if role else 0

    def required(self) -> Fusion:
        """The current result, for an action that needs one."""
        self.session.catch_up()
        if (fusion := self.fusion) is None:
            if self.session.result is not None:
                raise FusionError(NO_PLANES)
            raise FusionError(
                "There is no result yet. Fuse a stack first, or open a saved result in Fuse."
            )
        return fusion

    def follow(self) -> None:
        """List the results, and show the current one."""
        fusion, results = self.fusion, self.session.results[::-1]
        unsaved = [each for specimen in self.session.specimens for each in specimen.unsaved]
        names = distinct(UNSAVED * (each in unsaved) + each.name for each in results)
        none = [("not for a mosaic" if self.session.result else "none yet", _NO_RESULT)] * (
            fusion is None
        )
        offer(self.result, [*none, *zip(names, results, strict=True)])
        with self.result.changed.blocked():
            self.result.value = fusion or _NO_RESULT
        if (shown := (fusion, fusion and fusion.retouch)) != self._shown:
            self._shown = shown
            self.on_result()
        self.offers.follow()

    def on_show(self) -> None:
        """Leave the view of a result beside its maps, in which nothing can be drawn.

        With no result to work on, reopen a saved one that is open as a plain image.
        """
        one_view(self.viewer)
        if self.fusion is None:
            self.offers.reopen(once=True)

    def on_result(self) -> None:
        """Show another result, the next time point of one that is browsed, or none."""

    def shows(self, fusion: Fusion) -> bool:
        """Whether the controls have been fitted to a result. The viewer's events may come first."""
        return fusion in self._shown

    def layers(self, kind: str) -> list[Any]:
        """The current result's layers of one kind."""
        return self.fusion.layers(kind) if self.fusion else []

    def _on_choice(self, fusion: Any) -> None:
        if isinstance(fusion, Fusion):
            with notifying(self.native):
                self.session.select(fusion)
