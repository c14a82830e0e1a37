"""Keep a fused image in step with an index map that is being edited."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from ..base import budgets
from ..base.arrays import Array, cast_like, working_dtype
from ..base.errors import FusionError, Setting, check_number
from ..base.run import Progress, Run
from ..base.window import Window, bounding_box
from ..compose.blends import STROKE_BLEND, blend_named
from ..compose.overpainting import OVERPAINT_MARGIN, overpainted, painted_share
from ..result import FusionResult
from ..stack.axes import Position, rearranged
from ..stack.planes import planes_in
from .job import FusionJob

MAX_BRUSHES = 1500
MAX_FEATHER = 200
_SEARCHED_ROWS = 256
_SAME_FRAME_PIXELS = 1


class Picture(NamedTuple):
    """A result's image, and the plane of each of its pixels."""

    image: Array
    planes: Array


class Brush(NamedTuple):
    """What a stroke copies, and over how many pixels from its edge it fades in."""

    donor: int | Picture
    feather: int


class Update(NamedTuple):
    """Whether an update changed the image, and whether it changed the edited map too."""

    image: bool
    index_map: bool


class _Edit(NamedTuple):
    """Where labels have changed, and which of those pixels must be composed again."""

    position: Position
    window: Window
    changed: Array


def _tiles_around_edits(edited: Array, applied: Array, run: Run) -> list[Window]:
    """Tiles that cover all differences. They start at the first, so that a stroke is one edit."""

    def search(top: int) -> Window | None:
        # Whole rows are compared twice as fast as squares.
        differs = edited[top : top + _SEARCHED_ROWS] != applied[top : top + _SEARCHED_ROWS]
        return bounding_box(differs).shifted(top, 0) if differs.any() else None

    boxes = [box for box in run.map(search, range(0, len(edited), _SEARCHED_ROWS)) if box]
    if not boxes:
        return []
    tops, lefts, bottoms, rights = zip(*boxes, strict=True)
    return list(Window(min(tops), min(lefts), max(bottoms), max(rights)).tiles(budgets.EDIT_TILE))


class Retouch:
    """An editable copy of a result's index map, which the result's image follows in place.

    Write to `index_map` in any way, from any thread, and call `update`. Edits are found by
    comparison, so undoing one is just another edit. A value is a plane, which the blend then
    uses, or a label from `brush`. Any other stands for the automatic choice, and is replaced
    with it. Height and confidence stay as measured.

    Attributes
    ----------
    job, result
        A result in memory, and the job that made it. Its own index map stays the automatic one.
    planes
        The plane that each pixel of the image comes from, as of the last update.
    revision
        The number of updates that have changed the image.
    """

    def __init__(self, result: FusionResult) -> None:
        job: FusionJob = result.job
        self.job, self.result = job, result
        self.index_map = result.index_map.astype(np.min_scalar_type(job.layout.depth + MAX_BRUSHES))
        self.planes = result.index_map.copy()
        self.revision = 0
        self._applied = self.index_map.copy()
        self._brushes: dict[int, Brush] = {}
        self._saved_label: int | None = None
        # What lies beneath the strokes of brushes. Until there is a brush, it is the result.
        self._beneath = Picture(result.image, self.planes)
        self._unpainted = None if job.blend.follows_map else result.image.copy()
        self._pending: deque[_Edit] = deque()
        self._lock = threading.RLock()

    @classmethod
    def resumed(cls, saved: FusionResult, strokes: Array) -> Self:
        """Go on from a result that `settled` gave, and its `strokes`."""
        automatic = np.where(strokes, np.abs(strokes) - 1, saved.index_map)
        made = cls(replace(saved, index_map=automatic.astype(saved.index_map.dtype)))
        made.index_map[...] = made.planes[...] = saved.index_map
        if (copied := strokes < 0).any():
            # The donors may be gone, so what they left is copied from the saved image.
            made._saved_label = made._label(Brush(Picture(saved.image.copy(), saved.index_map), 0))
            made.index_map[copied] = made._saved_label
            made._beneath = Picture(saved.image.copy(), np.where(copied, automatic, made.planes))
        made._applied[...] = made.index_map
        if made._unpainted is not None:
            made._uncover(made._unpainted, strokes != 0)
        return made

    @property
    def edited(self) -> bool:
        """Whether the map differs from the automatic one."""
        return not np.array_equal(self.index_map, self.result.index_map)

    @property
    def allows_soft(self) -> bool:
        """Whether pixels may be mixed. A blend that copies recorded pixels must stay exact."""
        return self.job.blend.margin > 0

    def brush(self, donor: "int | Retouch", feather: int = 0) -> int:
        """The label that paints an aligned plane, or another result of the same stack.

        Its strokes fade in over `feather` pixels from their edge.
        """
        check_number("feather", feather, 0, MAX_FEATHER, whole=True)
        if feather and not self.allows_soft:
            raise FusionError(
                "A soft brush would mix recorded pixels. Fuse with ",
                Setting("blend", "smooth"),
                ".",
            )
        if isinstance(donor, Retouch):
            if (obstacle := self.obstacle(donor)) is not None:
                raise FusionError(f"That result cannot be painted from: it {obstacle}.")
            return self._label(Brush(Picture(donor.result.image, donor.planes), feather))
        check_number("plane", donor, 0, self.job.layout.depth - 1, whole=True)
        return self._label(Brush(int(donor), feather)) if feather else int(donor)

    def obstacle(self, other: "Retouch") -> str | None:
        """Why another result does not fit onto this one, if it does not."""
        ours, theirs = self.result, other.result
        if other is self:
            return "is this one"
        if self.job.layout.shape != other.job.layout.shape or ours.axes != theirs.axes:
            return "has another size"
        if ours.image.dtype != theirs.image.dtype or ours.map_axes != theirs.map_axes:
            return "has another data type, or other maps for its channels"
        if not np.allclose(ours.transforms, theirs.transforms, atol=1e-6):
            return "was aligned in another way"
        return None

    def adopt(self, other: "Retouch", progress: Progress | None = None) -> bool:
        """Repeat the strokes of another result of the same stack, and say whether they fit.

        They do if its pixels lie where these do. A blend that copies recorded pixels takes the
        planes of soft and copied strokes.
        """
        ours, theirs = self.result, other.result
        if self.job.layout.shape != other.job.layout.shape or ours.map_axes != theirs.map_axes:
            return False
        height, width = self.job.layout.plane_shape
        corners = np.array([[0, 0, height, height], [0, width, 0, width], [1, 1, 1, 1]])
        apart = np.abs((ours.transforms - theirs.transforms) @ corners).max(axis=(-2, -1))
        if np.median(apart) > _SAME_FRAME_PIXELS:
            return False
        with other.settled() as painted:
            labels = other._applied if self.allows_soft else painted.index_map
            np.copyto(self.index_map, labels, where=labels != theirs.index_map)
            for label, brush in other._brushes.items() if self.allows_soft else ():
                self.index_map[labels == label] = self._label(brush)
        self.update(progress=progress)
        return True

    def update(
        self, positions: Iterable[Position] | None = None, progress: Progress | None = None
    ) -> Update:
        """Recompute the pixels that edits have touched, at these positions or at all.

        What a failed or cancelled update leaves undone, the next one does.
        """
        with self._lock, Run(progress=progress) as run:
            brushes, erased = dict(self._brushes), False
            if brushes and self._beneath.planes is self.planes:
                self._beneath = Picture(self.result.image.copy(), self.planes.copy())
            searching, run = run.split(0, 1)
            for position in self.job.layout.positions if positions is None else positions:
                erased |= self._collect(position, len(brushes), searching)
            count = len(self._pending)
            for part in run.split(*[1] * count):
                composing, cloning = part.split(1, 1)
                self._recompose(self._pending[0], composing)
                if brushes:
                    self._clone(self._pending[0], brushes, cloning)
                self._pending.popleft()
            self.revision += count > 0
            return Update(count > 0, erased)

    @contextmanager
    def settled(self) -> Iterator[FusionResult]:
        """The result with every edit so far. Later edits wait until the block ends."""
        with self._lock:
            self.update()
            marks = {"retouched": True} if self.edited else {}
            provenance = self.result.provenance | marks
            yield replace(self.result, index_map=self.planes, provenance=provenance)

    def heights(self) -> Array:
        """The measured heights, with that of the painted plane wherever there is a stroke."""
        job, heights = self.job, self.result.height.copy()
        maps = heights, self.planes, self.result.index_map
        with Run(1) as run:
            for position in job.layout.positions:
                own, planes, automatic = (upright(job, each, position) for each in maps)
                if (painted := planes != automatic).any():
                    prepared = job.prepare(job.layout.stack_of(position), run)
                    own[painted] = prepared.heights_of(planes[painted])
        return heights

    def strokes(self) -> Array:
        """What `resumed` needs beside a `settled` result, as an int32 map.

        It is 0 where nothing was painted, and elsewhere 1 + the automatic plane: positive under
        a painted plane, and negative under pixels that a brush has copied.
        """
        automatic = self.result.index_map.astype(np.int32)
        sign = np.where(self._applied > self.job.layout.depth, -1, self._applied != automatic)
        return (sign * (automatic + 1)).astype(np.int32)

    def _label(self, brush: Brush) -> int:
        def key(one: Brush) -> tuple[int, int]:
            return id(one.donor.image) if isinstance(one.donor, Picture) else one.donor, one.feather

        if known := [label for label, other in self._brushes.items() if key(other) == key(brush)]:
            return known[0]
        if len(self._brushes) >= MAX_BRUSHES:
            raise FusionError("This result has too many brushes. Save it and open it again.")
        self._brushes[label := self.job.layout.depth + 1 + len(self._brushes)] = brush
        return label

    def _collect(self, position: Position, brushes: int, run: Run) -> bool:
        """Take over a position's edits, and say whether any of them was erased."""
        layout, erased = self.job.layout, False
        maps = [
            upright(self.job, each, position)
            for each in (self.index_map, self._applied, self._beneath.planes, self.result.index_map)
        ]
        for tile in _tiles_around_edits(maps[0], maps[1], run):
            if not (differs := maps[0][tile.slices] != maps[1][tile.slices]).any():
                continue
            part = bounding_box(differs).shifted(tile.top, tile.left)
            edited, applied, planes, automatic = (each[part.slices] for each in maps)
            wanted = edited.copy()
            last = layout.depth + len(self._brushes)
            if (blank := (wanted == layout.depth) | (wanted > last)).any():
                wanted[blank] = edited[blank] = automatic[blank]
                erased = True
            # A brush that was made during this update waits for the next.
            wanted = np.where(wanted > layout.depth + brushes, applied, wanted)
            if (changed := wanted != applied).any():
                beneath = np.where(wanted > layout.depth, automatic, wanted)
                stale = (beneath != planes) | (changed & (applied == self._saved_label))
                applied[...], planes[...] = wanted, beneath
                box = bounding_box(changed)
                window = box.shifted(part.top, part.left)
                self._pending.append(_Edit(position, window, stale[box.slices]))
        return erased

    def _recompose(self, edit: _Edit, run: Run) -> None:
        job, layout, (image, planes) = self.job, self.job.layout, self._beneath
        index = planes[layout.key(layout.map_axes, edit.position, Window.whole(layout.plane_shape))]
        if not edit.changed.any():
            return
        if self._unpainted is not None:
            self._overpaint(self._unpainted, index, edit, run)
            return
        if job.blend.margin:
            window = edit.window.grown(job.blend.margin, layout.plane_shape)
            pixels = job.compose_window(edit.position, index, window, run)
            image[layout.image_key(edit.position, window)] = pixels
            return
        # Each pixel stands alone, so only the planes that were painted need to be read.
        numbers = upright(job, planes, edit.position)[edit.window.slices]
        for z in planes_in(numbers[edit.changed]):
            painted = edit.changed & (numbers == z)
            box = bounding_box(painted)
            window = box.shifted(edit.window.top, edit.window.left)
            pixels = job.compose_window(edit.position, np.broadcast_to(z, index.shape), window, run)
            where = layout.arranged(painted[box.slices], layout.image_axes)
            np.copyto(image[layout.image_key(edit.position, window)], pixels, where=where)

    def _overpaint(self, unpainted: Array, index: Array, edit: _Edit, run: Run) -> None:
        job, layout, position = self.job, self.job.layout, edit.position
        window = edit.window.grown(OVERPAINT_MARGIN, layout.plane_shape)
        around = window.grown(OVERPAINT_MARGIN, layout.plane_shape)
        edited, automatic = (
            upright(job, each, position)[around.slices]
            for each in (self._beneath.planes, self.result.index_map)
        )
        share = painted_share(edited, automatic, "YX")[window.within(around)]
        pieces = [(key := layout.image_key(position, window), unpainted[key])]
        if share.any():
            box = bounding_box(share > 0)
            key = layout.image_key(position, painted := box.shifted(window.top, window.left))
            paint = job.with_blend(blend_named(STROKE_BLEND)).compose_window(
                position, index, painted, run
            )
            share = layout.arranged(share[box.slices], layout.image_axes)
            pieces.append((key, overpainted(unpainted[key], paint, share)))
        for key, pixels in pieces:
            self._beneath.image[key] = pixels

    def _uncover(self, image: Array, painted: Array) -> None:
        """Make the automatic picture again, where strokes have hidden it."""
        job, layout = self.job, self.job.layout
        whole = Window.whole(layout.plane_shape)
        with Run() as run:
            for position, tile in product(layout.positions, whole.tiles(budgets.EDIT_TILE)):
                if (here := upright(job, painted, position)[tile.slices]).any():
                    box = bounding_box(here).shifted(tile.top, tile.left)
                    window = box.grown(OVERPAINT_MARGIN, whole.shape)
                    index = self.result.index_map[layout.key(layout.map_axes, position, whole)]
                    pixels = job.compose_window(position, index, window, run)
                    image[layout.image_key(position, window)] = pixels

    def _clone(self, edit: _Edit, brushes: dict[int, Brush], run: Run) -> None:
        job, layout, position = self.job, self.job.layout, edit.position
        feather = max(brush.feather for brush in brushes.values())
        margin = job.blend.margin if job.blend.follows_map else OVERPAINT_MARGIN
        margin = max(margin if edit.changed.any() else 0, feather)
        window = edit.window.grown(margin, layout.plane_shape)
        labels = upright(job, self._applied, position)
        image, planes = _cloned(job, position, window, labels, brushes, self._beneath, run)
        self.result.image[layout.image_key(position, window)] = image
        upright(job, self.planes, position)[window.slices] = planes


def upright(job: FusionJob, maps: Array, position: Position) -> Array:
    """A position's map as a (Y, X) view."""
    layout = job.layout
    flat = maps[layout.key(layout.map_axes, position, Window.whole(layout.plane_shape))]
    return rearranged(flat, (a for a in layout.map_axes if a in "YX"), "YX")


def _cloned(
    job: FusionJob,
    position: Position,
    window: Window,
    labels: Array,
    brushes: Mapping[int, Brush],
    beneath: Picture,
    run: Run,
) -> Picture:
    """A window of `beneath`, with the strokes that a position's (Y, X) `labels` name on top.

    Notes
    -----
    Let mₖ be the mask of brush k, and m the union of all. With a blur Bₖ that reaches as far as
    the brush's feather, donor k gets the weight

        wₖ = Bₖmₖ / Σⱼ Bⱼmⱼ · max(2 Bₖm − 1, 0)    inside m, and 0 outside.

    The first factor cross-fades strokes that touch, so that no seam of the old picture shows
    between them. The second fades from 0 at the rim to 1 a feather inside. A pixel in which one
    weight is 1 is copied bit for bit.
    """
    layout = job.layout
    around = window.grown(max(brush.feather for brush in brushes.values()), layout.plane_shape)
    near, inner = labels[around.slices], window.within(around)
    painted = near >= min(brushes)
    present = np.unique(near[painted]).tolist()
    image = beneath.image[layout.image_key(position, window)].copy()
    planes = upright(job, beneath.planes, position)[window.slices].copy()
    if not painted[inner].any():
        return Picture(image, planes)
    shares = {k: _blurred(near == k, brushes[k].feather)[inner] for k in present}
    total = np.where(painted[inner], sum(shares.values()), np.inf)
    feathers = {brushes[k].feather for k in present}
    cover = {f: np.maximum(2 * _blurred(painted, f)[inner] - 1, 0) for f in feathers}

    work, mixed = working_dtype(image.dtype), np.zeros(window.shape)
    change, copies = np.zeros(image.shape, work), []
    for label in present:
        donor, feather = brushes[label]
        weight = shares[label] / total * cover[feather]
        if not weight.any():
            continue
        pixels, numbers, inside = _read(job, donor, position, window, run)
        weight *= inside
        np.copyto(planes, numbers, "unsafe", where=(near[inner] == label) & (weight >= 0.5))
        spread = layout.arranged(weight, layout.image_axes)
        with np.errstate(invalid="ignore"):
            change += np.where(spread > 0, spread * (pixels.astype(work) - image), 0)
        copies.append((pixels, spread == 1))
        mixed += weight
    where = layout.arranged(mixed > 0, layout.image_axes) & np.isfinite(change)
    np.copyto(image, cast_like(image + change, image.dtype), where=where)
    for pixels, whole in copies:
        np.copyto(image, pixels, where=whole)
    return Picture(image, planes)


def _read(
    job: FusionJob, donor: int | Picture, position: Position, window: Window, run: Run
) -> tuple[Array, Array | int, Array | bool]:
    """A donor's pixels as the image lays them out, their planes, and where it has any."""
    layout = job.layout
    if isinstance(donor, Picture):
        planes = upright(job, donor.planes, position)[window.slices]
        return donor.image[layout.image_key(position, window)], planes, True
    stack, channels = layout.stack_of(position), layout.channels_of(position)
    pixels, inside = job.corrected_plane(stack, channels, donor, window, run)
    return layout.arranged(pixels, layout.image_axes), donor, True if inside is None else inside


def _blurred(mask: Array, radius: int) -> Array:
    """A tent filter. Its sums are whole numbers, so no pixel depends on the window."""
    import cv2

    side = radius // 2 * 2 + 1
    sums: Array = mask.astype(np.float64)
    for _ in range(2):
        sums = cv2.boxFilter(sums, -1, (side, side), normalize=False, borderType=cv2.BORDER_REFLECT)
    return sums / side**4
