"""Which stacks a folder holds, and a distinct name for the result of each."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...core.base.errors import FusionError, FusionWarning, Setting, gathered_warnings, warn
from ...core.maps import MAPS
from ..naming.inference import are_parts_of_one_stack
from ..naming.instruments import has_depth
from ..naming.listing import (
    PathLike,
    as_path,
    image_names,
    is_hidden,
    kind_of_shot,
    list_files,
    metamorph_files,
    one_kind,
    pattern_depth,
    plate_in,
    subfolders,
)
from ..naming.patterns import STACK_FIELD, match_names
from ..read_options import SeriesChoice
from ..reading import FileStack, counted, read_stack
from ..series import Assembler, Series, bursts_of, groups_of, series_of
from ..sources.base import UNNAMED, Source, reading
from ..sources.detect import PICTURE_SUFFIXES, SUFFIXES, is_zarr, open_series

Place = tuple[str, ...]

# A file with more channels than this is a stack whose axes were saved wrongly.
_MOST_CHANNELS = 8
_UNREADABLE = re.compile(
    r".+\.(nii(\.gz)?|h5|hdf5?|dcm|fits?|npy|ser|spe|sif|rec|ali|mha|jp2|exr|psd|lei|xlef|oex|ipl)",
    re.IGNORECASE,
)


class FoundStack(NamedTuple):
    """A name for the result that no other stack has, and the arguments of `read_stack`."""

    name: str
    paths: tuple[Path, ...]
    pattern: str | None = None
    series: SeriesChoice | None = None

    def open(self, **opening: Any) -> FileStack:
        """Read its headers, with the other options of `read_stack`."""
        opening |= {"pattern": self.pattern, "series": self.series}
        return read_stack(self.paths, **opening)


class Survey(NamedTuple):
    """The stacks in a folder, and the pictures and series that belong to none."""

    stacks: list[FoundStack]
    passed_over: list[str]

    @property
    def report(self) -> str:
        """What was found, in a line."""
        count = len(self.stacks)
        found = f"{count} stack{'s' * (count != 1)}"
        if not self.passed_over:
            return found
        return f"{found}; {counted(self.passed_over)}"


def survey(
    folder: PathLike,
    *,
    pattern: str | None = None,
    axes: str | None = None,
    series: SeriesChoice | None = None,
    skip: PathLike | None = None,
    pulse: Callable[[], object] = lambda: None,
    is_known: Callable[[Path], bool] = lambda _: False,
) -> Survey:
    """Search a folder and those below it, other than `skip`, or else the series of one file.

    A stack is a file or Zarr image of several planes, each group of like series in a file, a
    field of a plate, a folder of single planes or each burst in it, or a folder with a folder per
    plane or channel. With a `pattern` it is each folder that has matches, or each value of the
    field ``{stack}``. With `series`, it is that series of each file or plate. `pulse` is called
    for each folder and file, and ends the search by raising. A folder or a stack file that
    `is_known` is not opened.
    """
    root = as_path(folder).absolute()
    with reading(root):
        if not root.exists():
            raise FusionError(f"There is no folder {root}. Name a folder that holds stacks.")
    search = _Search(
        pattern or None, axes or None, None if series == "" else series, pulse, is_known
    )
    if skip is not None:
        search.skipped.add(as_path(skip).resolve())
    found = list(search.below(root, ()) if root.is_dir() else search.among([root], ()))
    if not found:
        matching = f" that match the pattern {pattern!r}" if pattern else ""
        raise FusionError(
            f"There are no stacks{matching} in {root}. Name a folder that holds stack files, or "
            "folders of planes."
        )
    if search.series is not None:
        found = [stack._replace(series=stack.series or series) for stack in found]
    own = without_suffix(root.resolve().name) or "stack"
    names = unique(stack.name or own for stack in found)
    return Survey([stack._replace(name=next(names)) for stack in found], search.passed_over)


@dataclass
class _Search:
    """`skipped` holds the folders that are done or not wanted, and `taken` the files in use."""

    pattern: str | None
    axes: str | None
    series: SeriesChoice | None
    pulse: Callable[[], object]
    is_known: Callable[[Path], bool]
    skipped: set[Path] = field(default_factory=set)
    taken: set[Path] = field(default_factory=set)
    passed_over: list[str] = field(default_factory=list)

    def below(self, folder: Path, place: Place) -> Iterator[FoundStack]:
        if self.is_known(folder) or folder.resolve() in self.skipped:
            return
        self.skipped.add(folder.resolve())
        self.pulse()
        name = "_".join(place)
        try:
            if is_zarr(folder):
                yield from self._in_zarr(folder, place)
                return
            below = subfolders(folder)
            if self.pattern is not None:
                names = self._unvisited(folder, image_names(folder, pattern_depth(self.pattern)))
                if matches := match_names(self.pattern, names):
                    yield from _split(folder, place, self.pattern, matches)
                    if "/" in self.pattern.replace("\\", "/"):
                        return
            else:
                fields = list(self._in_plate(folder, place))
                yield from fields
                if not fields and are_parts_of_one_stack(below) and not self._is_taken(folder):
                    yield FoundStack(name, (folder,))
                    return
                yield from self._in_experiments(folder, place)
                images = [folder / name for name in image_names(folder)]
                images += [f for f in sorted(folder.iterdir()) if _is_unreadable(f)]
                yield from self.among(images, place, is_leaf=not below)
        except FusionError:
            yield FoundStack(name, (folder,), self.pattern)  # it fails again in the batch, by name
            return
        for child in below:
            yield from self.below(folder / child, (*place, child))

    def _is_taken(self, folder: Path) -> bool:
        """Whether the folders in this one belong to a plate that was found further up."""
        return any(folder / name in self.taken for name in image_names(folder, 1))

    def _unvisited(self, folder: Path, names: list[str]) -> list[str]:
        parents = {name.rpartition("/")[0] for name in names} - {""}
        done = {parent for parent in parents if (folder / parent).resolve() in self.skipped}
        return [name for name in names if name.rpartition("/")[0] not in done]

    def _in_plate(self, folder: Path, place: Place) -> Iterator[FoundStack]:
        plate, names = plate_in(folder)
        if plate is None or not any(map(has_depth, plate.fields.values())):
            return
        used = {name: groups for files in plate.fields.values() for name, groups in files.items()}
        # Fields with a folder each are found there, and named for it.
        if any(g.get("folder") or folder / name in self.taken for name, g in used.items()):
            return
        own = set(names) - set(plate.foreign)
        self.taken.update(folder / name for name in own)
        self.passed_over += [name for name in names if name in own and name not in used]
        if self.series is not None or (len(plate.fields) == 1 and not plate.foreign):
            yield FoundStack("_".join(place), (folder,))
            return
        for name, files in plate.fields.items():
            if has_depth(files):
                yield FoundStack(joined(*place, name), tuple(folder / file for file in files))
            else:
                self.passed_over += files

    def _in_experiments(self, folder: Path, place: Place) -> Iterator[FoundStack]:
        """MetaMorph saves a file for each channel, position and time point of one experiment."""
        for description in sorted(folder.glob("[!.]*.[nN][dD]")):
            if files := [f for f in metamorph_files(description) if f not in self.taken]:
                self.taken.update(files)
                if not all(map(self.is_known, files)):
                    yield FoundStack(joined(*place, description.stem), (*files,))

    def among(
        self, images: list[Path], place: Place, is_leaf: bool = False
    ) -> Iterator[FoundStack]:
        """The stacks that the images of one folder are, or make up."""
        for store in filter(Path.is_dir, images):
            yield from self._in_zarr(store, (*place, store.name))
        files = [image for image in images if not image.is_dir()]
        # Phones save a short video with each photograph.
        stills = {file.stem for file in files if kind_of_shot(file.name) != "video"}
        kinds: dict[Path, str] = {}
        stacks: dict[Path, list[FoundStack]] = {}
        shapes: dict[Path, tuple[int, ...]] = {}
        for file in files:
            self.pulse()
            if file in self.taken or (self.taken and file.resolve() in self.taken):
                continue
            name = "_".join((*place, without_suffix(file.name)))
            stacks[file] = [FoundStack(name, (file,))]
            if self.is_known(file):
                kinds[file], stacks[file] = "stack", []
            elif kind_of_shot(file.name) == "video":
                kinds[file] = "plane" if file.stem in stills else "stack"
            elif kind_of_shot(file.name) != "plain":
                kinds[file] = "plane"
            else:
                try:
                    sources = open_series(file, gather_samples=self._gather_samples)
                except FusionError:
                    kinds[file] = "plane" if file.suffix.lower() in PICTURE_SUFFIXES else "unread"
                    continue
                kinds[file], shapes[file] = self._kind(sources), sources[0].plane_shape
                if kinds[file] == "stack":
                    stacks[file] = list(self._in_file(name, file, sources))
        counts = Counter(kinds.values())
        endings = {file.suffix.lower() for file, kind in kinds.items() if kind == "plane"}
        for file in [file for file, kind in kinds.items() if kind == "unread"]:
            is_plane = counts["plane"] > counts["stack"] and file.suffix.lower() in endings
            kinds[file] = "plane" if is_plane else "stack"
        yield from (stack for file in kinds if kinds[file] == "stack" for stack in stacks[file])
        if shots := [file.name for file in kinds if kinds[file] == "plane"]:
            folder = files[0].parent
            planes = [folder / name for name in one_kind(shots)]
            self.passed_over += sorted(set(shots) - {plane.name for plane in planes})
            paths = (folder,) if len(shots) == len(files) else (*planes,)
            # Beside stacks, pictures that each have a size of their own are snapshots.
            apart = len({shapes.get(plane) for plane in planes}) == len(planes)
            is_alone = is_leaf and len(shots) == len(files)
            if is_alone or not (len(planes) == 1 or (apart and counts["stack"])):
                yield from self._in_bursts("_".join(place), paths)
            else:
                for plane in planes:
                    self._leave_out(plane)

    @property
    def _gather_samples(self) -> bool:
        return self.axes is None or self.axes.upper().endswith("S")

    def _kind(self, sources: list[Source]) -> str:
        """Whether a file is a "stack", a "plane" of one, or an earlier "result"."""
        if sources[0].is_result or sources[0].is_figure:
            return "result"
        return "stack" if len(sources) > 1 or self._is_stack(series_of(sources[0])) else "plane"

    def _is_stack(self, series: Series) -> bool:
        lead = [(axis, size) for axis, size in series.lead if size > 1]
        if self.axes is not None and lead:
            return len(self.axes) <= len(series.shape) or not self.axes.isalpha()
        return any(axis != "C" or size > _MOST_CHANNELS for axis, size in lead)

    def _in_file(self, name: str, file: Path, sources: list[Source]) -> Iterator[FoundStack]:
        """Each group of like series in a file, or in the set of files that it belongs to."""
        linked = set().union(*(source.files for source in sources))
        paths: tuple[Path, ...] = (file,)
        if len(linked) > 1 or sources[0].is_part:
            self.taken |= linked
            paths = (file, *sorted(linked - {file.resolve()})) if sources[0].is_part else paths
        found = [series_of(source) for source in sources]
        groups = groups_of(found)
        stacks = [group for group in groups if found[group[0]].depth > 1]
        if len(groups) == 1 or not stacks or self.series is not None:
            yield FoundStack(name, paths)
            return
        for group in groups:
            labels = [found[number].name or f"series {number}" for number in group]
            if group in stacks:
                own = joined(name, labels[0].split("/Tile ")[0]) if len(stacks) > 1 else name
                yield FoundStack(own, paths, series=tuple(group))
            else:
                self.passed_over += [f"{label} of {file.name}" for label in labels]

    def _in_zarr(self, folder: Path, place: Place) -> Iterator[FoundStack]:
        from ..sources.ome_zarr import images_inside

        images: list[Path] = []
        with suppress(FusionError), reading(folder):  # it fails again in the batch, by name
            images = images_inside(folder) if self.series is None else []
        for image in images or [folder]:
            parts = (*place, *image.relative_to(folder).parts)
            yield FoundStack("_".join(map(without_suffix, parts)), (image,))

    def _in_bursts(self, name: str, paths: tuple[Path, ...]) -> Iterator[FoundStack]:
        bursts: list[Series] = []
        with suppress(FusionError), gathered_warnings():  # the batch will report both, by name
            (listing, *_) = list_files([*paths], None).listings
            if listing.axes == UNNAMED and self.series is None:
                bursts = bursts_of(Assembler(checked=False).series_in(listing)[0])
        if len(bursts) < 2:
            yield FoundStack(name, paths)
            return
        for burst in bursts:
            files = tuple(source.path for source in burst.sources)
            if len(files) > 1:
                yield FoundStack(joined(name, burst.name), files)
            else:
                self.passed_over.append(files[0].name)

    def _leave_out(self, picture: Path) -> None:
        self.passed_over.append(picture.name)
        warn(
            FusionWarning(
                f"{picture} is a single picture, and is left out. If it is a stack whose planes "
                "were saved as channels or colours, give the axes, such as ",
                Setting("axes", "ZYX"),
                ".",
            ),
        )


def _is_unreadable(path: Path) -> bool:
    """Whether a file is a stack in a format that has no reader here. It is to fail by name."""
    return bool(_UNREADABLE.fullmatch(path.name)) and not is_hidden(path.name) and path.is_file()


def _split(
    folder: Path, place: Place, pattern: str, matches: dict[str, dict[str, str]]
) -> Iterator[FoundStack]:
    for value in dict.fromkeys(fields.get(STACK_FIELD, "")[1:] for fields in matches.values()):
        own = re.sub(r"\{stack\}", value.replace("\\", r"\\"), pattern, flags=re.IGNORECASE)
        yield FoundStack("_".join(filter(None, (*place, value))), (folder,), own)


def joined(*parts: str) -> str:
    """Parts of a result's name. A series may be called anything, but a file may not."""
    *folders, last = parts
    return "_".join(filter(None, [*folders, re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", last)]))


def without_suffix(name: str) -> str:
    """A name without the ending of an image format."""
    path = Path(name)
    if path.suffix.lower() not in SUFFIXES | {".zarr"}:
        return name
    return re.sub(r"\.ome$", "", path.stem, flags=re.IGNORECASE)


def _claimed_by(name: str) -> set[str]:
    """The names of a stack's result and maps, now and as earlier batches wrote them."""
    maps = {f"{name}{mark}{kind.name}" for mark in "._" for kind in MAPS.values()}
    return {claimed.casefold() for claimed in {name, *maps}}


def unique(names: Iterable[str]) -> Iterator[str]:
    """Number the names that repeat, in any case, since many disks ignore it."""
    taken: set[str] = set()
    for base in names:
        name, copies = base, 1
        while not taken.isdisjoint(_claimed_by(name)):
            copies += 1
            name = f"{base}_{copies}"
        taken |= _claimed_by(name)
        yield name
