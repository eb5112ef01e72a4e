import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import augd
from augd.ray import Augment
from tests.scale.isolation import run_isolated
from tests.scale.ray_program import PIPELINE, ROWS, row
from tests.support.servers import Server, run_script, short_folder


def assert_same(result, expected):
    for name in ("image", "label", "points"):
        np.testing.assert_array_equal(result[name], expected[name], strict=True)


def test_on_a_cluster(server):
    """One test, since a cluster takes long to start and each process of a parallel run would start its own."""
    with short_folder() as folder:
        run_isolated(
            [sys.executable, "-m", "tests.scale.ray_program", folder],
            folder=folder,
            RAY_USAGE_STATS_ENABLED="0",
            CUDA_VISIBLE_DEVICES="0,1",  # the two that the cluster pretends to have
            AUGD_DEVICE="cpu",
            AUGD_PROFILE="cpu",
        )
        seen = pickle.loads(Path(folder, "seen").read_bytes())
    rows = sorted(seen["rows"], key=lambda result: result["id"])
    dead, lost_block = seen["killed"]

    # Every row comes out once, with the bytes of its key, whatever its shape.
    assert [(result["id"], result["name"]) for result in rows] == [(n, f"row {n}") for n in range(ROWS)]
    if server.status()["device_kind"] == "cpu":
        for number, result in enumerate(rows):
            assert_same(result, PIPELINE(row(number), key=(2, number)))

    # The killed actor's block was made again by another, with the same bytes.
    for position, number in enumerate(lost_block["id"]):
        assert rows[number]["actor"] != dead["actor"]
        assert_same(rows[number], {name: column[position] for name, column in lost_block.items()})

    # Each actor has one server, with the actor's GPU and its one CPU.
    served = [*rows, dead]
    pairs = {(each["actor"], each["server"]) for each in served}
    assert len(pairs) == len({actor for actor, _ in pairs}) == len({pid for _, pid in pairs})
    assert {(each["actor_gpu"], each["server_gpu"]) for each in served} == {("0", "0"), ("1", "1")}
    assert {each["threads"] for each in served} == {1}

    # With a seed and no key, no stream is shared by the driver, two actors or their children.
    draws = [draw for process in seen["unkeyed"] for draw in process]
    assert len(set(draws)) == len(draws) == 9

    assert_same(seen["from_a_task"], rows[0])
    if server.status()["device_kind"] == "cpu":
        assert_same(seen["docstring"], PIPELINE(row(0), key=(0, 0)))
    assert seen["manual"] == (8, 48, 48)


def batch_of(numbers):
    return {name: [row(number)[name] for number in numbers] for name in row(0)}


def test_rows_are_stacked_only_if_they_agree(server):
    flip = Augment(augd.Pipeline([augd.Flip("X", p=1)], axes="YX"))
    images = [np.arange(6, dtype=np.int16).reshape(2, 3), np.arange(8, dtype=np.int16).reshape(2, 4)]
    np.testing.assert_array_equal(flip({"image": images[:1] * 2})["image"], [images[0][:, ::-1]] * 2)
    ragged = flip({"image": images})["image"]
    assert (ragged.shape, ragged.dtype) == ((2,), object)
    for result, image in zip(ragged, images):
        np.testing.assert_array_equal(result, image[:, ::-1], strict=True)


def test_other_columns_are_left_whole_and_spacing_follows(server):
    batch = {"image": np.ones((2, 4, 4)), "spacing": np.array([[1.0, 1], [2, 1]]), "raw": np.array([b"a\0", b""], "O")}
    result = Augment(augd.Pipeline([augd.Resample(0.5)], axes="YX", spacing="spacing"))(batch)
    assert result["raw"] is batch["raw"]
    assert [image.shape for image in result["image"]] == [(8, 8), (16, 8)]
    assert result["spacing"].tolist() == [[0.5, 0.5]] * 2


def test_lists_of_lists_are_arrays(server):
    label, points = pa.array([[[1, 2], [3, 4]]] * 2), pa.array([[[0.0, 0.0]], []])
    batch = {"label": label.to_numpy(zero_copy_only=False), "points": points.to_numpy(zero_copy_only=False)}
    flip = augd.Pipeline([augd.Flip("X", p=1)], axes="YX", targets={"points": augd.Points()})
    result = Augment(flip)(batch | {"image": np.ones((2, 2, 2))})
    assert result["label"].tolist() == [[[2, 1], [4, 3]]] * 2
    assert [table.tolist() for table in result["points"]] == [[[0, 1]], []]


def test_several_columns_make_one_key(server):
    augment = pickle.loads(pickle.dumps(Augment(PIPELINE, key=["id", "view"])))
    result = augment(batch_of([5, 5]) | {"view": np.arange(2)})
    for view in range(2):
        assert_same({name: column[view] for name, column in result.items()}, PIPELINE(row(5), key=(5, view)))


def test_without_a_key_each_row_draws_afresh(server):
    assert len({image.tobytes() for image in Augment(PIPELINE)(batch_of([1, 1, 1]))["image"]}) == 3


def test_a_column_of_locations_guides_the_crop_and_is_left_out():
    label = np.diag([0, 0, 0, 0, 0, 1]).astype(np.uint8)
    augment = Augment(augd.Pipeline([augd.RandomCrop(1, "where")], axes="YX"))
    result = augment({"label": label[None], "where": np.array([augd.locations(label)])})
    assert {name: column.tolist() for name, column in result.items()} == {"label": [[[1]]]}


def test_an_empty_batch_needs_no_server():
    assert Augment(PIPELINE, key="id")({"image": np.empty((0, 4, 4))})["image"].shape == (0, 4, 4)


def test_the_daemon_is_passed_over(runtime_folder):
    code = """
import augd, numpy as np
augd.ray.Augment(augd.Pipeline([augd.Rotate()], axes="YX"))({"image": np.ones((3, 8, 8))})
print(augd.status("private")["samples"], augd.status()["samples"])
"""
    with Server("--bind", f"ipc://{runtime_folder}/augd.sock"):
        assert run_script(code, runtime_folder).stdout.split() == ["3", "0"]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: Augment([augd.Flip()]), "needs an augd.Pipeline"),
        (lambda: Augment(PIPELINE, key=3), "name of a column"),
        (lambda: Augment(PIPELINE, key=[]), "name of a column"),
        (lambda: Augment(PIPELINE, key="id", epoch=-1), "whole number"),
        (lambda: Augment(PIPELINE, epoch=1), "needs `key`"),
        (
            lambda: Augment(PIPELINE, key="index")(batch_of([0])),
            "not a column of the batch. Its columns are 'id', 'name'",
        ),
        (lambda: Augment(PIPELINE, key="name")(batch_of([0])), "one integer in every row"),
        (lambda: Augment(PIPELINE, key="id")(batch_of([0]) | {"id": np.array([np.nan])}), "no nulls"),
        (lambda: Augment(PIPELINE)(pd.DataFrame(batch_of([0]))), "batch_format='numpy'"),
        (lambda: Augment(PIPELINE)(row(0)), "map_batches, not map"),
        (lambda: Augment(PIPELINE)(batch_of([0]) | {"depth": np.ones((1, 20, 20))}), "'depth'"),
    ],
)
def test_mistakes_are_named(call, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        call()


def test_a_column_that_the_pipeline_makes_is_kept(server):
    ids = np.arange(48, dtype=np.uint8).reshape(3, 4, 4) % 3
    aug = augd.Pipeline([augd.Synthesize("label")], axes="YX")
    result = Augment(aug, key="id")({"label": ids, "id": np.arange(3)})
    np.testing.assert_array_equal(result["image"][2], aug({"label": ids[2]}, key=2)["image"])


def test_boxes_in_a_struct_column_move(server):
    objects = pa.array([{"bbox": [[1.0, 2, 3, 4]] * count} for count in (1, 2)]).to_numpy(zero_copy_only=False)
    aug = augd.Pipeline([augd.Flip("X", p=1)], axes="YX", targets={"objects": {"bbox": augd.Boxes()}})
    result = Augment(aug)({"image": np.zeros((2, 8, 32), np.uint8), "objects": objects})
    assert result["objects"][1]["bbox"].tolist() == [[29, 2, 31, 4]] * 2
