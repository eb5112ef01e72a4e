"""Users' subclasses with `slots=True`, as the first release pickled them: by the position of each field."""

import dataclasses
import pickle
from pathlib import Path

import augd

FILE = Path(__file__).with_name("slots-1.pickle")
ARGUMENTS = {
    "Rotate": {"degrees": (3, 9), "p": 0.5},
    "Scale": {"factor": 2, "inverse": True},
    "Shift": {"amount": 1, "units": "voxels"},
    "RandomCrop": {"size": 4, "inside": True},
    "LowResolution": {"factor": 0.5, "per": "C"},
    "Blur": {"sigma": 1},
    "Points": {"axes": "XY"},
    "Boxes": {"format": "xyzxyz"},
}
for name in ARGUMENTS:
    own = type(name, (getattr(augd, name),), {"__annotations__": {"weight": float}, "weight": 1.0})
    globals()[name] = dataclasses.dataclass(own, frozen=True, slots=True, kw_only=True)


def instances():
    return [globals()[name](**arguments, weight=0.7) for name, arguments in ARGUMENTS.items()]


if __name__ == "__main__":
    from tests.golden import slotted_classes as here  # so that pickles name this module, and not __main__

    with FILE.open("xb") as new:
        pickle.dump(here.instances(), new, 4)
