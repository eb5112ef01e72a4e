"""torchvision's typed tensors, with its own functional transforms as the oracle."""

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import tv_tensors as tv
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import augd
from tests.support.servers import run_script

pytestmark = pytest.mark.usefixtures("server")

CANVAS = (24, 40)


def detection(format="XYXY"):
    image = torch.randint(0, 256, (3, *CANVAS), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    corners = [[10, 4, 21, 12], [22, 8, 30, 19]]
    masks = torch.zeros((2, *CANVAS), dtype=torch.bool)
    for mask, (left, top, right, bottom) in zip(masks, corners):
        mask[top:bottom, left:right] = True
    boxes = tv.BoundingBoxes(corners, format="XYXY", canvas_size=CANVAS, dtype=torch.float32, clamping_mode=None)
    return tv.Image(image), {
        "boxes": F.convert_bounding_box_format(boxes, new_format=format),
        "masks": tv.Mask(masks),
        "points": tv.KeyPoints([[[12.0, 5.0], [18.0, 9.0]], [[25.0, 10.0], [28.0, 17.0]]], canvas_size=CANVAS),
        "labels": torch.tensor([3, 7]),
    }


def pipeline(*transforms, axes="CYX", **options):
    return augd.Pipeline(transforms, axes=axes, **options)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    assert vars(ours) == vars(theirs)  # format, canvas_size and clamping_mode
    torch.testing.assert_close(ours.as_subclass(torch.Tensor), theirs.as_subclass(torch.Tensor))


@pytest.mark.parametrize("format", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("axes", ["CYX", "YX", "YXC", "XY"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (augd.Flip("X", p=1), F.horizontal_flip),
        (augd.Flip("Y", p=1), F.vertical_flip),
        (augd.Crop({"Y": 2, "X": 5}, {"Y": 20, "X": 30}), lambda entry: F.crop(entry, 2, 5, 20, 30)),
        (augd.Crop({"Y": -1, "X": -3}, {"Y": 26, "X": 46}), lambda entry: F.pad(entry, [3, 1])),
    ],
)
def test_whole_pixel_moves_equal_torchvisions(format, axes, ours, theirs):
    image, target = detection(format)
    new_image, new_target = pipeline(ours, axes=axes)(image, target)
    assert_same(new_image, theirs(image))
    for name in ("boxes", "masks", "points"):
        assert_same(new_target[name], theirs(target[name]))
    assert new_target["labels"] is target["labels"]


@pytest.mark.parametrize("format", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (augd.Resize((48, 50)), lambda boxes: F.resize(boxes, [48, 50])),
        (augd.Rotate(25), lambda boxes: F.rotate(boxes, 25)),
    ],
)
def test_resampled_boxes_equal_torchvisions(format, ours, theirs):
    image, target = detection(format)
    assert_same(pipeline(ours)(image, target)[1]["boxes"], theirs(target["boxes"]))


@pytest.mark.parametrize("key", range(4))
def test_boxes_and_points_stay_on_their_masks(key):
    aug = pipeline(augd.Rot90(), augd.Resize((120, 130)), augd.Noise(1), augd.Rotate((-10, 10)), augd.Elastic(2))
    image, target = aug(*detection(), key=key)
    assert (type(image), image.dtype, image.shape) == (tv.Image, torch.float32, (3, 120, 130))
    assert target["boxes"].canvas_size == target["points"].canvas_size == (120, 130)
    for mask, box, points in zip(target["masks"], target["boxes"], target["points"]):
        rows, columns = mask.numpy().nonzero()
        assert box.tolist() == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.5)
        assert all(mask[y, x] for x, y in points.round().long())


def test_whole_number_boxes_are_not_rounded():
    boxes = tv.BoundingBoxes([[10, 4, 11, 8]], format="CXCYWH", canvas_size=CANVAS)
    _, moved = pipeline(augd.Shift({"X": 0.25}))(detection()[0], boxes)
    assert (moved.dtype, moved.tolist()) == (torch.float32, [[10.25, 4, 11, 8]])


def test_an_image_with_no_instances_gets_the_new_canvas():
    target = {
        "boxes": tv.BoundingBoxes(torch.zeros(0, 4), format="XYWH", canvas_size=CANVAS),
        "masks": tv.Mask(torch.zeros(0, *CANVAS, dtype=torch.uint8)),
        "points": tv.KeyPoints(torch.zeros(0, 17, 2), canvas_size=CANVAS),
    }
    aug = pipeline(augd.Rotate(10), augd.RandomCrop((8, 12), foreground="masks"))
    _, result = aug(detection()[0], target)
    assert [(type(entry), entry.shape) for entry in result.values()] == [
        (tv.BoundingBoxes, (0, 4)),
        (tv.Mask, (0, 8, 12)),
        (tv.KeyPoints, (0, 17, 2)),
    ]
    assert result["boxes"].canvas_size == result["points"].canvas_size == (8, 12)


def test_the_type_outranks_the_key_and_a_lone_mask_is_never_blended():
    mask = tv.Mask(detection()[1]["masks"][0].to(torch.uint8) * 200)
    aug = pipeline(augd.Rotate(20))
    for result in (aug(mask), aug({"image": mask})["image"]):
        assert (type(result), result.unique().tolist()) == (tv.Mask, [0, 200])


def test_declared_targets_set_options_and_keep_the_type():
    image, target = detection()
    target["masks"] = tv.Mask(target["masks"].to(torch.uint8))
    targets = (augd.Image(fill=9), {"masks": augd.Label(fill=255), "boxes": augd.Boxes(), "points": augd.Keep()})
    new_image, new_target = pipeline(augd.Shift({"X": 1}), targets=targets)(image, target)
    assert (type(new_image), new_image[..., 0].unique().tolist()) == (tv.Image, [9])
    assert (type(new_target["masks"]), new_target["masks"][..., 0].unique().tolist()) == (tv.Mask, [255])
    assert (type(new_target["boxes"]), new_target["boxes"][0].tolist()) == (tv.BoundingBoxes, [11, 4, 22, 12])
    assert new_target["points"] is target["points"]


def test_a_video_shares_one_transform():
    video = tv.Video(torch.rand(5, 3, *CANVAS))
    assert_same(pipeline(augd.Flip("X", p=1))(video), F.horizontal_flip(video))


def test_a_lambda_sees_typed_entries_on_the_canvas_of_its_place():
    seen = []

    def look(sample, rng):
        seen.append((type(sample[0]), sample[1]["boxes"].canvas_size))
        return sample

    _, target = pipeline(augd.CenterCrop(20), augd.Lambda(look), augd.Resize(10))(*detection())
    assert seen == [(tv.Image, (20, 20))]
    assert target["boxes"].canvas_size == (10, 10)


def test_a_draw_moves_and_inverts_boxes_alone():
    image, target = detection("XYWH")
    draw = pipeline(augd.Rot90(1), augd.Resize((80, 48))).draw((image, target))
    for name in ("boxes", "points"):
        moved = draw(target[name])
        assert moved.canvas_size == (80, 48)
        assert_same(draw.invert(moved), target[name])
        with pytest.raises(augd.InvalidInput, match="canvas_size"):
            draw(moved)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("target", [detection()[1], 3, {"image_id": 5}], ids=["detection", "class", "unannotated"])
def test_a_picture_comes_back_as_an_image(mode, target):
    picture = F.to_pil_image(detection()[0]).convert(mode)
    image, _ = pipeline(augd.Flip("X", p=1))(picture, target)
    assert_same(image, F.horizontal_flip(F.to_image(picture)))
    assert image.is_contiguous()


def test_pictures_stay_numpy_with_channels_last_or_outside_torchvisions_samples():
    image, target = detection()
    picture = F.to_pil_image(image)
    flipped, _ = pipeline(augd.Flip("X", p=1), axes="YXC")(picture, target)
    assert type(flipped) is np.ndarray
    np.testing.assert_array_equal(flipped, np.asarray(picture)[:, ::-1])
    assert type(pipeline(augd.Flip(), axes="YX")({"image": picture.convert("L")})["image"]) is np.ndarray


def test_other_subclasses_come_back_plain():
    class Depth(tv.TVTensor):
        pass

    image, target = detection()
    result, _ = pipeline(augd.Flip("X", p=1))(image.as_subclass(Depth), target)
    assert_same(result, image.flip(-1))


def test_it_works_between_other_transforms_of_a_compose():
    image, target = detection()
    compose = v2.Compose(
        [
            v2.RandomHorizontalFlip(p=1),
            pipeline(augd.Crop(0, (24, 19))),
            v2.RandomVerticalFlip(p=1),
            v2.ClampBoundingBoxes("hard"),
            v2.SanitizeBoundingBoxes(),
        ]
    )
    new_image, new_target = compose(F.to_pil_image(image), target)
    assert torch.equal(new_image, image.flip(-1, -2)[..., :19])
    assert new_target["labels"].tolist() == [7]
    assert new_target["boxes"].tolist() == [[10, 5, 18, 16]]


@pytest.mark.parametrize(
    ("target", "options", "complaint"),
    [
        (tv.BoundingBoxes([[1.0, 2, 3, 4, 30]], format="XYWHR", canvas_size=CANVAS), {}, "rotated.*KeyPoints"),
        (tv.BoundingBoxes([[1.0] * 8], format="XYXYXYXY", canvas_size=CANVAS), {}, "rotated"),
        (tv.BoundingBoxes([[1.0] * 8], format="XYXY", canvas_size=CANVAS), {}, "length 4"),
        (tv.KeyPoints([[1, 2]], canvas_size=(40, 24)), {}, r"sample\[1\] has a canvas of \(40, 24\)"),
        (tv.KeyPoints([[1, 2]], canvas_size=CANVAS), {"axes": "ZYX"}, "2D canvas"),
        (tv.KeyPoints([[1, 2]], canvas_size=CANVAS), {"targets": augd.Image()}, "write None as its target"),
        (tv.Mask(torch.zeros(5, 5)), {}, "share one grid"),
        (torch.zeros(CANVAS), {}, r"sample\[1\] is an array"),
        (PIL.Image.new("L", CANVAS[::-1]), {}, r"sample\[1\] is an array or image"),
    ],
)
def test_what_would_be_misread_is_refused(target, options, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        pipeline(augd.Flip(), **options)(detection()[0], target)


def test_palette_pictures_are_refused():
    with pytest.raises(augd.InvalidInput, match="palette"):
        pipeline(augd.Flip())(PIL.Image.new("P", (8, 8)), 3)


def test_a_key_in_the_place_of_a_target_is_refused():
    with pytest.raises(augd.InvalidInput, match="key="):
        pipeline(augd.Flip())({"image": detection()[0]}, 7)


def test_augd_imports_neither_torch_nor_torchvision(tmp_path):
    program = """
import sys, numpy, augd
augd.Pipeline([augd.Rotate(10)], axes="YX", targets=(augd.Image(), None))(numpy.ones((8, 8)), 3)
print(sorted({"torch", "torchvision", "PIL"} & set(sys.modules)))
"""
    assert run_script(program, tmp_path).stdout.strip() == "[]"


def test_boxes_beside_a_zoomed_image_lie_on_the_canvas_of_zoom_one():
    aug = augd.Pipeline([augd.Crop(2, 4)], axes="CYX", targets=(augd.Image(zoom=2), None))
    image = tv.Image(torch.rand(3, 16, 16))
    cropped, boxes = aug(image, tv.BoundingBoxes([[2, 3, 5, 6]], format="XYXY", canvas_size=(8, 8)))
    assert isinstance(cropped, tv.Image)
    assert torch.equal(cropped, image[:, 4:12, 4:12])
    assert (boxes.tolist(), boxes.canvas_size) == ([[0, 1, 3, 4]], (4, 4))
    with pytest.raises(augd.InvalidInput, match="has a canvas of"):
        aug(image, tv.BoundingBoxes([[2, 3, 5, 6]], format="XYXY", canvas_size=(16, 16)))


def test_a_crop_along_time_must_be_told_whether_masks_are_frames():
    video, masks = tv.Video(torch.rand(6, 3, *CANVAS)), tv.Mask(torch.randint(0, 9, (6, *CANVAS)))
    crop = augd.Crop({"T": 2}, {"T": 3})
    with pytest.raises(augd.InvalidInput, match="frames or instances"):
        augd.Pipeline([crop], axes="TCYX")(video, masks)
    for axes, expected in (("TYX", masks[2:5]), ("NYX", masks)):
        clip, cut = augd.Pipeline([crop], axes="TCYX", targets=(None, augd.Label(axes=axes)))(video, masks)
        assert (type(clip), type(cut)) == (tv.Video, tv.Mask)
        assert torch.equal(clip, video[2:5])
        assert torch.equal(cut, expected)


@pytest.mark.parametrize("axes", [None, "XY", "YX"])
def test_key_points_list_x_first_whatever_their_target_says(axes):
    image, points = tv.Image(torch.zeros(3, *CANVAS)), tv.KeyPoints([[4.0, 3.0]], canvas_size=CANVAS)
    aug = augd.Pipeline([augd.Flip("X", p=1)], axes="CYX", targets=(None, augd.Points(axes=axes)))
    assert aug(image, points)[1].tolist() == F.hflip(points).tolist()


def test_a_mask_that_to_image_has_converted_stays_exact():
    ids = (np.indices(CANVAS).sum(0) // 8 % 3 * 50).astype(np.uint8)
    transform = v2.Compose([v2.ToImage(), augd.Pipeline([augd.Rotate(30)], axes="CYX")])
    result = transform({"image": PIL.Image.new("RGB", CANVAS[::-1]), "label": PIL.Image.fromarray(ids)})
    assert result["label"].unique().tolist() == [0, 50, 100]


def test_a_picture_that_leads_a_pair_is_still_the_image_after_a_lambda():
    picture, flip = PIL.Image.fromarray(np.arange(36, dtype=np.uint8).reshape(3, 4, 3)), augd.Flip("X", p=1)
    image, number = augd.Pipeline([flip, augd.Lambda(lambda sample, rng: sample), flip], axes="YXC")(picture, 3)
    assert np.array_equal(image, picture)
    assert number == 3
