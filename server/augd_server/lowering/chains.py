"""A chain of links, as the kernels that follow it link by link are told of it."""

import math

from augd_protocol import plan

from ..kernels import records
from ..kernels.records import ABSENT
from .stacks import UNMOVED
from .table import Placed, Table

EVERYWHERE = plan.Bounds((-math.inf,) * 3, (math.inf,) * 3)
LINK_COST, _SOLVE_COST = 3, 8  # of a voxel, in linear samples
_KINDS = records.numbered("LinkKind")
_Link, _Chain = map(records.packer, ("Link", "Chain"))


def packed(links: list[plan.Link], arrays: dict[int, Placed], table: Table) -> bytes:
    each = [_packed_link(link, arrays, table) for link in links if link != UNMOVED]
    return _Chain(links=table.add(b"".join(each)), count=len(each))


def cost(links: list[plan.Link]) -> float:
    return sum(_SOLVE_COST if getattr(link, "inverse", False) else LINK_COST for link in links)


def _packed_link(link: plan.Link, arrays: dict[int, Placed], table: Table) -> bytes:
    field, spline, inverse = ABSENT, ABSENT, False
    axis = count = matrices = 0
    match link:
        case plan.Affine():
            kind, numbers = "affine_link", link.matrix
        case plan.Bounds():
            kind, numbers = "bounds_link", [*link.low, *link.high]
        case plan.Spline():
            wanted = link.wanted or EVERYWHERE
            kind, numbers, inverse = "spline_link", [*wanted.low, *wanted.high], link.inverse
            spline = table.add_spline(link, UNMOVED.matrix)
        case plan.Field():
            kind, numbers = "field_link", [*EVERYWHERE.low, *EVERYWHERE.high, *link.origin]
            field, inverse = arrays[link.array].packed, link.inverse
        case plan.Planes():
            kind, numbers, axis, count = "planes_link", [link.first], link.axis, link.count
            matrices = table.add(link.matrices)
    return _Link(
        field=field,
        numbers=[*numbers, *[0.0] * (12 - len(numbers))],
        spline=spline,
        kind=_KINDS[kind],
        inverse=inverse,
        axis=axis,
        count=count,
        matrices=matrices,
    )
