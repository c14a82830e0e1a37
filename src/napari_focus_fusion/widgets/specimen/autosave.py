"""Copies of the work that is in no file yet."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from napari.utils.notifications import show_warning
from psygnal import Signal

from ...core.base.run import Progress
from ...io.marks import Marks
from ...io.recovery import Recovery, Saved
from .saving import Snapshot, source_files
from .session import Session
from .specimen import Fusion, Specimen

_AUTOSAVE_SECONDS = 2

Holder = Fusion | Specimen
"""What one autosave is of: a result, or a specimen whose marks no result can hold."""


class Autosaver:
    """Keeps a copy of all work that is at risk, until it is saved or abandoned.

    Attributes
    ----------
    found
        The autosaves that wait to be recovered: of removed layers, and of earlier sessions.
    """

    changed = Signal()

    def __init__(self, session: Session) -> None:
        self._session = session
        self._kept: dict[Holder, tuple[Recovery, object]] = {}
        self._left_at: WeakKeyDictionary[Specimen, int] = WeakKeyDictionary()
        self._writer = ThreadPoolExecutor(1, "focus-fusion-autosave")  # One, to keep the order.
        self._due = False
        self._given_up: set[Path] = set()
        self.found = Recovery.found()
        session.changed.connect(self._on_change)
        session.leaving.connect(self._on_leaving)

    def catch_up(self) -> None:
        """Write what has changed, and delete what is no longer needed."""
        self._due = False
        holders = [each for specimen in self._session.specimens for each in _holders(specimen)]
        for holder in holders:
            self._keep(holder)
        for holder in self._kept.keys() - holders:
            self._run(self._kept.pop(holder)[0].discard)

    def flush(self) -> None:
        """Return when all is written, and can be found by the next window: this one closes."""
        self.catch_up()
        for recovery, _ in self._kept.values():
            self._writer.submit(recovery.release)
        self._writer.submit(lambda: None).result()

    def give_up(self, autosaves: list[Saved]) -> None:
        """Delete some of those that were `found`, once any that was recovered is kept anew."""
        self.catch_up()
        self._given_up.update(saved.path for saved in autosaves)
        self.found = [saved for saved in self.found if saved not in autosaves]
        for saved in autosaves:
            self._run(saved.discard)
        self.changed.emit()

    def _on_change(self) -> None:
        if not self._due and (self._kept or any(map(_holders, self._session.specimens))):
            self._due = True
            self._session.scheduler.later(self.catch_up, _AUTOSAVE_SECONDS)

    def _on_leaving(self, holder: Holder) -> None:
        if isinstance(holder, Specimen):
            specimen = holder
            is_lost = specimen.marks_unsaved and self._left_at.get(specimen) != specimen.revision
        else:
            specimen = holder.specimen
            stays = specimen in self._session.specimens and len(specimen.results) > 1
            is_lost = holder in _holders(specimen) and (holder.painted or not stays)
        if is_lost:
            self._keep(holder, again=True)
            self._left_at[specimen] = specimen.revision
            self._run(self._kept.pop(holder)[0].release, then_look=True)
            show_warning(f"The work on {specimen.name} was not saved. Fuse can recover it.")
        elif holder in self._kept:
            self._run(self._kept.pop(holder)[0].discard)

    def _keep(self, holder: Holder, *, again: bool = False) -> None:
        recovery, kept = self._kept.get(holder) or (Recovery(), None)
        state = holder.state if isinstance(holder, Fusion) else holder.revision
        if not (again or kept != state):
            return
        self._kept[holder] = recovery, state
        if isinstance(holder, Fusion):
            self._run(partial(Snapshot.of(holder).keep, recovery))
        else:
            teaching = (holder.teaching.labels, holder.teaching.at) if holder.teaching else ()
            self._run(partial(_keep_marks, recovery, holder, Marks(holder.drawing, *teaching)))

    def _run(self, work: Any, *, then_look: bool = False) -> None:
        future = self._writer.submit(work)

        def wait(_: Progress) -> None:
            future.result()

        self._session.scheduler.start(wait, lambda _: self._look() if then_look else None)

    def _look(self) -> None:
        self.found = [saved for saved in Recovery.found() if saved.path not in self._given_up]
        self.changed.emit()


def _holders(specimen: Specimen) -> list[Holder]:
    """A trial or one time point is not worth reopening, so the specimen keeps its own marks."""
    whole = [each for each in specimen.at_risk if not (each.browsed or each.coarse)]
    results: list[Holder] = [each for each in whole if each.painted or not each.request.trial]
    is_alone = specimen.marks_unsaved and specimen.main_result not in results
    return results + [specimen] * is_alone


def _keep_marks(recovery: Recovery, specimen: Specimen, marks: Marks) -> None:
    recovery.keep_marks(marks, specimen.name, source_files(specimen), specimen.pixels())
