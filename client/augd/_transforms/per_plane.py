"""What `Shift`, `Rotate` and `Scale` share: a matrix for the whole sample, or one for each section or frame."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from augd_protocol.plan import FRAME_AXIS

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._geometry.box import Floats
from .._geometry.planes import Planes
from .._samples.axes import spatial_axes
from .._samples.entries import Path, describe
from .._samples.frames import count_frames, require_frames
from .._samples.targets import Boxes, Keep, Points, Target, Vectors
from .base import IDENTITIES, Transform
from .parameters import CHANCE

Shown = dict[str, Any]


@configuration
class PerPlane(Transform):
    per: str | None = field(default=None, kw_only=True)
    p_channel: float = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("p_channel", CHANCE)
        if self.per is None:
            if self.p_channel != 1:
                self._fail("p_channel needs `per`: add per='Z' to pick sections, or per='T' to pick time points")
            return
        if str(self.per).upper() not in ("Z", "T"):
            self._fail(f"per must be 'Z', 'T' or None, not {self.per!r}")
        self._set("per", str(self.per).upper())
        by_axis = [value for name in self._per_axis if isinstance(value := getattr(self, name), Mapping)]
        if self.per == "Z" and "Z" in "".join([getattr(self, "axes", None) or "", *(by_axis[0] if by_axis else ())]):
            self._fail("with per='Z', each section stays in its plane: move it only along Y and X")

    def _matrix(self, builder: DrawBuilder, axes: str, count: int | None) -> tuple[Floats, Shown]:
        """One draw as 4 x 4 between indices, or a stack of `count`. It moves along `axes`, unless it names others."""
        raise NotImplementedError

    def _check_layout(self, axes: str, targets: list[tuple[Path, Target]]) -> None:
        if self.per is None:
            return
        self._require_axis(self.per, axes, targets)
        for path, target in targets:
            own = getattr(target, "axes", None) or (spatial_axes(axes) if isinstance(target, Points | Boxes) else axes)
            zoom = target._zoom_on(spatial_axes(axes))
            if isinstance(target, Vectors):
                problem = "holds vectors, whose ends may lie in different ones: augment it in a pipeline without `per`"
            elif self.per == "T" and "T" not in own and not isinstance(target, Keep):
                problem = "has no T axis to say which it follows: give it one, such as Points(axes='TYX')"
            elif self.per == "Z" and zoom and zoom[spatial_axes(axes).index("Z")] % 1:
                problem = "has planes that lie between those: give it a whole zoom along Z"
            else:
                continue
            self._fail(f"with per={self.per!r} each section or frame moves on its own, and {describe(path)} {problem}")

    def _draw(self, builder: DrawBuilder) -> None:
        if self.per is None:
            matrix, shown = self._matrix(builder, builder.deep_axes, None)
            builder.move(matrix)
            builder.note(self, **shown)
            return
        grid = builder.grid
        if self.per == "T":
            axis, count = FRAME_AXIS, count_frames(builder.sample, f"{type(self).__name__}'s `per`")
            require_frames(builder.sample, count)
        else:
            axis = grid.axes.index("Z")
            count = grid.shape[axis]
        matrices, shown = self._matrix(builder, builder.deep_axes.replace(self.per, ""), count)
        is_still = builder.rng.random(count) >= self.p_channel
        if self.p_channel < 1:
            matrices[is_still] = IDENTITIES[4]
        builder.displace(Planes(axis, matrices, grid.bounds.shape).inverted())
        builder.note(self, **{f"per_{self.per}": (shown, is_still)})
