"""The pipeline: a list of transforms, and what they need to know about samples."""

import operator
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from . import _files, _hugging_face
from ._configuration import MADE_AT_FIRST_CALL, Configuration
from ._draw import Draw
from ._drawer import Drawer, arguments_of, leaves_of
from ._drawing.randomness import parse_key
from ._run import run
from ._samples.axes import parse_axes, parse_spacing, spatial_axes
from ._samples.entries import describe
from ._samples.sample import declared, parse_targets
from ._samples.targets import BORDERS, Image, Label
from ._transforms.base import Transform
from ._transforms.control import check_transforms
from ._transforms.parameters import is_number
from ._transforms.zoom_checks import check_zoom
from ._transport.discovery import check_server
from ._warning import warn


@dataclass(frozen=True, repr=False, eq=False)  # at once, since every program uses it
class Pipeline(Configuration):
    """A list of transforms that augments samples, so that an image and its labels stay aligned.

    Call it on a sample. It makes one set of random choices, called a draw, and applies that to every entry. The kernels
    run in a server process, which starts by itself if none is running. A pipeline is immutable, it can be pickled and
    copied, and any number of threads may call it.

    Args:
        transforms: The transforms, in the order in which they are applied.
        axes: One letter for each array axis, in upper or lower case, such as `"YX"`, `"YXC"`, `"CZYX"` or `"TCYX"`.
            Two or three of Z, Y and X must be there, and they are the spatial axes. C is channels and T is time. Each
            position along any axis that is not spatial gets the same spatial transform. An array has either all of
            these axes or only the spatial ones, so a `ZYX` label goes with a `CZYX` image.
        targets: What each entry of a sample is, such as `{"ct": Image(), "organs": Label()}`. It is nested in the same
            way as the sample. Where it says nothing, a single array and the key `"image"` are images, and the keys
            `"label"`, `"mask"` and `"seg"` are labels. So is a single array of int64, uint64 or uint32, unless the
            pipeline has an intensity transform.
        spacing: The voxel size, in any unit: one number, or one for each spatial axis. It may also be the key of the
            entry that holds each sample's own voxel size, and that entry then comes back updated. With a spacing,
            angles are true in physical space, and lengths are in its unit. Axes that it names, as a dict, named
            tuple or record does, are matched by name. By default lengths are in voxels, and angles follow any affine or
            coordinates that the image carries. With a `Resample`, those give the spacing. An `augd.io.Scan`
            always gives its own.
        border: What lies beyond the edge of an array. `"constant"` is each target's `fill`. `"nearest"`, `"reflect"`,
            `"mirror"` and `"wrap"` extend the array itself, as the grid modes of `scipy.ndimage` do.
        seed: A whole number that makes the draws repeatable. Calls that have a `key` use 0 if this is None.
        server: `"ipc://PATH"`, `"tcp://HOST:PORT"` or `"private"`. By default it is `AUGD_SERVER` if that is set, then
            your daemon if it is running, and otherwise a private server that ends with your program.
        timeout: The seconds to wait for the server before raising `ServerUnavailable`.

    Examples:
        >>> aug = augd.Pipeline(
        ...     [augd.RandomCrop(32), augd.Flip(), augd.Rotate((-30, 30)), augd.Noise(0.1)],
        ...     axes="CZYX",
        ... )
        >>> image = np.ones((1, 64, 64, 64), np.float32)
        >>> label = np.ones((64, 64, 64), np.uint8)
        >>> result = aug({"image": image, "label": label, "name": "case 1"})
        >>> result["image"].shape, result["label"].shape, result["name"]
        ((1, 32, 32, 32), (32, 32, 32), 'case 1')
    """

    transforms: Sequence[Transform]
    _: KW_ONLY
    axes: str
    targets: Any = None
    spacing: Any = None
    border: plan.Border = "constant"
    seed: int | None = None
    server: str | None = None
    timeout: float = 60

    def _validate(self) -> None:
        self._set(MADE_AT_FIRST_CALL, None)
        check_transforms(self.transforms, "Pipeline")
        self._set("targets", parse_targets(self.targets))
        self._set("axes", parse_axes(self.axes))
        self._set("server", check_server(self.server))
        spatial = spatial_axes(self.axes)
        if self.spacing is not None and not isinstance(self.spacing, str):
            self._set("spacing", parse_spacing(self.spacing, spatial))
        if self.border not in BORDERS:
            self._fail(f"border must be one of {', '.join(BORDERS)}, not {self.border!r}")
        if self.seed is not None:
            if not hasattr(self.seed, "__index__"):
                self._fail(f"seed must be a whole number or None, not {self.seed!r}")
            self._set("seed", operator.index(self.seed))
        if not (is_number(self.timeout) and self.timeout > 0):
            self._fail(f"timeout must be a finite number of seconds above 0, not {self.timeout!r}")
        leaves = leaves_of(self.transforms)
        targets = [(path, target) for path, target in declared(self.targets) if target is not None]
        for number, leaf in enumerate(leaves):
            leaf._check_axes(spatial)
            leaf._check_layout(self.axes, targets)
            leaf._check_after(leaves[:number])
        for path, target in targets:
            if isinstance(target, Image | Label) and (zoom := target._zoom_on(spatial)):
                check_zoom(leaves, spatial, path, target, zoom)
        if not all(leaf._ends_run for leaf in leaves):
            _warn_of_unused_fill(self.border, self.targets)

    def __call__(self, sample: Any, *rest: Any, key: Any = None, spacing: Any = None) -> Any:
        """Augments one sample. The input is never changed.

        Args:
            sample: An array, or any nesting of mappings, dataclasses, tuples and lists that holds arrays.
            *rest: Further entries. `aug(image, target)`, as torchvision calls a transform, is `aug((image, target))`.
            key: An int, or a tuple of ints such as `(epoch, index)`. The random numbers then depend only on the
                pipeline's `seed` and this key. Without a key, every call makes a new draw.
            spacing: This sample's voxel size, which replaces the pipeline's `spacing`.

        Returns:
            The augmented sample, in the same containers. A tensor comes back as a tensor, a MetaTensor with its affine
            updated, and other arrays as NumPy arrays.

        Examples:
            >>> aug = augd.Pipeline([augd.Rotate()], axes="YX")
            >>> image = np.eye(16, dtype=np.float32)
            >>> np.array_equal(aug(image, key=(0, 7)), aug(image, key=(0, 7)))
            True
            >>> np.array_equal(aug(image, key=(0, 7)), aug(image, key=(1, 7)))
            False
        """
        if rest:
            if isinstance(sample, Mapping):
                raise InvalidInput(
                    "a mapping is a whole sample, so no other positional argument can follow it: pass the key as "
                    "key=..."
                )
            sample = (sample, *rest)
        if "datasets" in sys.modules and (rows := _hugging_face.rows_of(sample, sys._getframe(1))):
            present = _hugging_face.with_pictures(rows, self.targets)
            keys = [None if key is None else (*parse_key(key), number) for number in present]
            results = dict(zip(present, run(self._drawer.tasks(list(present.values()), keys, spacing))))
            return _hugging_face.columns_of([results.get(number, row) for number, row in enumerate(rows)])
        return run(self._drawer.tasks([sample], [key], spacing))[0]

    def batch(self, samples: Sequence[Any], *, keys: Sequence[Any] | None = None) -> list[Any]:
        """Augments several samples, each with its own draw, and sends them to the server together.

        The values are those that one call for each sample would give, but it takes less time.

        Args:
            samples: A list of samples. Their shapes may differ.
            keys: One key for each sample. By default every sample gets a new draw.

        Returns:
            A list of the augmented samples, in order. They are not stacked.

        Examples:
            >>> aug = augd.Pipeline([augd.Resize(8)], axes="YX")
            >>> results = aug.batch([np.ones((20, 30)), np.ones((40, 10))], keys=[0, 1])
            >>> [result.shape for result in results]
            [(8, 8), (8, 8)]
        """
        if isinstance(samples, Mapping):
            raise InvalidInput("batch takes a list of samples, not a mapping: write batch([sample, ...])")
        samples = list(samples)
        if keys is not None and (not hasattr(keys, "__len__") or len(keys) != len(samples)):
            raise InvalidInput(f"keys must list one key for each of the {len(samples)} samples, not {keys!r}")
        every_key = [None] * len(samples) if keys is None else keys
        return run(self._drawer.tasks(samples, every_key))

    def draw(self, sample: Any, *, key: Any = None, spacing: Any = None) -> Draw:
        """Makes the random choices for a sample without applying them. It needs no server.

        `aug.draw(sample, key=k)(sample)` gives the same result as `aug(sample, key=k)`.

        Args:
            sample: The sample to draw for. It gives the draw its input shape, and a crop may search it for foreground.
            key: An int or a tuple of ints, which fixes the random numbers as it does in a call.
            spacing: This sample's voxel size, which replaces the pipeline's `spacing`.

        Returns:
            A draw, which you can print, apply and invert.

        Examples:
            >>> aug = augd.Pipeline([augd.CenterCrop(4), augd.Rotate(30)], axes="YX")
            >>> draw = aug.draw(np.zeros((8, 8), np.float32))
            >>> draw.shape
            (4, 4)
        """
        return Draw(self._drawer.draws([self._drawer.read(sample)], [key], spacing)[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the pipeline as a JSON file that you can read and edit, and that later releases will open.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            InvalidInput: The pipeline holds a `Lambda`, a class of your own, or `targets` whose keys are not strings.
                Pickle such a pipeline instead.

        Examples:
            >>> aug = augd.Pipeline([augd.Flip(), augd.Rotate((-30, 30))], axes="YX")
            >>> aug.save("aug.json")
            >>> augd.Pipeline.load("aug.json") == aug
            True
        """
        _files.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Pipeline":
        """Reads a pipeline file, whether `save` wrote it or you did. Loading never runs code.

        Args:
            path: The JSON file to read.

        Raises:
            InvalidInput: The file is not a valid pipeline. The message says where the mistake is.

        Examples:
            >>> from pathlib import Path
            >>> text = '{"format": 2, "axes": "YX", "transforms": [{"type": "Flip", "p": 1}]}'
            >>> _ = Path("flip.json").write_text(text, encoding="utf-8")
            >>> augd.Pipeline.load("flip.json")(np.array([[1, 2], [3, 4]]))
            array([[4, 3],
                   [2, 1]])
        """
        pipeline: Pipeline = _files.load(path)
        return pipeline

    @property
    def _drawer(self) -> Drawer:
        """Made anew if a subclass has set an argument since."""
        drawer: Drawer | None = self.__dict__.get(MADE_AT_FIRST_CALL)
        if drawer is None or any(map(operator.is_not, drawer.arguments, arguments_of(self))):
            drawer = self.__dict__[MADE_AT_FIRST_CALL] = Drawer(arguments_of(self))
        return drawer


def _warn_of_unused_fill(default: str, targets: Any) -> None:
    for path, target in declared(targets):
        border = getattr(target, "border", None) or default
        if border != "constant" and getattr(target, "_fill", 0) != 0:
            warn(
                f"A fill is unused: {describe(path)} has fill={target.fill!r}, but border={border!r} takes what lies "
                "beyond the edge from the array itself. Write border='constant', or drop the fill.",
            )
