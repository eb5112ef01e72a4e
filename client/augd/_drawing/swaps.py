"""Which of a label's pairs of ids an entry follows, when it names none of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._samples.entries import ArrayEntry, Path, is_named
from .._samples.sample import Pairs, Sample, declared, target_at
from .._samples.targets import Image, Label, Points, Scores
from .steps import RelabelStep, Step


def labels_swap(targets: Any) -> bool:
    return any(isinstance(target, Label) and target.swap for _, target in declared(targets))


def follow_labels(sample: Sample, targets: Any, *, labels_too: bool = False, after: Sequence[Step] = ()) -> None:
    """Gives scores the pairs of the label in a pipeline's `targets`, in the ids that it has `after` some steps."""
    for entry in sample.arrays:
        if not isinstance(target := entry.target, Label | Scores):
            continue
        own = target_at(targets, entry.path)
        if isinstance(own, Scores) and own.swap is not None and target.swap is None:
            sample.swaps[entry.path] = own.swap
            continue
        is_own = isinstance(own, Label)
        labels = [(entry.path, own)] if isinstance(own, Label) else _labels(targets)
        if target.swap is not None:
            labels = [(path, label) for path, label in labels if label.swap == target.swap][:1]
        elif isinstance(target, Label) and not (is_own or labels_too):
            continue
        steps = () if isinstance(own, Scores) else after  # no Relabel has changed a sample's own scores
        choices = {_relabelled(label.swap or (), path, steps) for path, label in labels}
        if len(choices) > 1:
            raise InvalidInput(
                f"the pipeline's labels have different `swap`s, so it is unknown which {entry.name} follows: write "
                f"{type(target).__name__}(swap=[...]) with its pairs, or with none"
            )
        if choices:
            sample.swaps[entry.path] = choices.pop()
            sample.may_be_one_hot |= isinstance(target, Label) and entry.size_of("C") > 1


def follow_landmarks(sample: Sample, targets: Any) -> None:
    """For a mirror. Points that name no pairs take those that a pipeline's `targets` have under their key."""
    for entry in sample.coordinates:
        if not isinstance(entry.target, Points) or entry.target.swap is not None:
            continue
        if isinstance(own := target_at(targets, entry.path), Points):
            entry.require_landmarks(own.swap or ())
            sample.swaps[entry.path] = own.swap or ()
        elif any(isinstance(target, Points) and target.swap for _, target in declared(targets)):
            raise InvalidInput(
                f"this draw mirrors, and the pipeline has landmarks with a `swap`, which {entry.name} may have to "
                "follow: pass it under their key, or as Points(swap=[...]) with its pairs or with none"
            )


def require_same_pairs(sample: Sample, ours: Any, theirs: Any) -> None:
    """For entries that go from one pipeline's output to another's, and name no pairs themselves."""
    for entry in sample.named(()):
        if getattr(entry.target, "swap", ()) is not None:
            continue
        kind = Points if isinstance(entry.target, Points) else Label
        own, other = (
            {target.swap for _, target in declared(each) if isinstance(target, kind) and target.swap}
            for each in (ours, theirs)
        )
        if own != other:
            raise InvalidInput(
                f"the two draws' pipelines have different `swap`s, so it is unknown which {entry.name} follows: pass "
                f"{type(entry.target).__name__}(swap=[...]) with its pairs, or with none"
            )


def refuse_unknown_images(sample: Sample, targets: Any) -> None:
    """For the inverse of a mirror. A prediction that passed for an image would keep left and right exchanged."""
    for entry in sample.arrays:
        if not isinstance(target_at(targets, entry.path), Image) and _may_be_prediction(entry):
            raise InvalidInput(
                f"this draw exchanged a label's `swap`, and {entry.name} may be a prediction that must be exchanged "
                "back: pass augd.Scores() for class scores or augd.Label() for ids. For anything else, pass it under "
                "the key of the pipeline's image, or as Scores(swap=[])"
            )


def _may_be_prediction(entry: ArrayEntry) -> bool:
    """Scores have channels, and ids are whole numbers in any dtype."""
    if not isinstance(entry.target, Image) or isinstance(entry.target, Scores):
        return False
    return entry.size_of("C") > 1 or np.array_equal(values := entry.probe(), np.rint(values))


def _labels(targets: Any) -> list[tuple[Path, Label]]:
    return [(path, target) for path, target in declared(targets) if isinstance(target, Label)]


def _relabelled(swap: Pairs, path: Path, steps: Sequence[Step]) -> tuple[tuple[int, int], ...]:
    for step in steps:
        if isinstance(step, RelabelStep) and (step.only is None or any(is_named(path, name) for name in step.only)):
            new = dict(step.pairs)
            swap = [(new.get(a, a), new.get(b, b)) for a, b in swap]
    pairs = sorted({(min(pair), max(pair)) for pair in swap if pair[0] != pair[1]})
    if len({id_ for pair in pairs for id_ in pair}) != 2 * len(pairs):
        raise InvalidInput(
            f"a Relabel has made the label's `swap` into {pairs}, in which an id has two partners, so it cannot be "
            "undone: give the target a `swap` of the new ids"
        )
    return tuple(pairs)
