"""torchvision's own datasets, read from files in their layouts and wrapped for v2."""

import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision import tv_tensors as tv
from torchvision.transforms import v2

import augd
from augd.torch import AugmentedDataset

pytestmark = pytest.mark.usefixtures("server")

COUNT = 6
ANNOTATION = """<annotation><object><name>cat</name>
<bndbox><xmin>32</xmin><ymin>24</ymin><xmax>56</xmax><ymax>40</ymax></bndbox></object></annotation>"""
AUG = augd.Pipeline([augd.Flip(), augd.Rotate((-30, 30)), augd.Elastic(1), augd.CenterCrop((48, 56))], axes="CYX")


@pytest.fixture
def voc(tmp_path):
    """Copies of one picture, of a white cat on black."""
    root = tmp_path / "VOCdevkit" / "VOC2012"
    for folder in ("JPEGImages", "Annotations", "SegmentationClass", "ImageSets/Main", "ImageSets/Segmentation"):
        (root / folder).mkdir(parents=True)
    cat = np.zeros((64, 80), np.uint8)
    cat[24:40, 32:56] = 1
    for name in range(COUNT):
        PIL.Image.fromarray(cat * 255).convert("RGB").save(root / f"JPEGImages/{name}.jpg", quality=100)
        PIL.Image.fromarray(cat * 8).convert("P").save(root / f"SegmentationClass/{name}.png")
        (root / f"Annotations/{name}.xml").write_text(ANNOTATION)
    for task in ("Main", "Segmentation"):
        (root / f"ImageSets/{task}/train.txt").write_text("\n".join(map(str, range(COUNT))))
    return tmp_path


def test_detection_under_spawn(voc):
    dataset = datasets.wrap_dataset_for_transforms_v2(datasets.VOCDetection(voc, transforms=AUG))
    samples = list(DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="spawn"))
    for image, target in samples:
        boxes = target["boxes"]
        assert (type(image), image.shape, image.dtype) == (tv.Image, (3, 48, 56), torch.uint8)
        assert (type(boxes), boxes.canvas_size, boxes.format.name) == (tv.BoundingBoxes, (48, 56), "XYXY")
        rows, columns = (image[0] > 127).numpy().nonzero()
        assert boxes[0].tolist() == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=2)
        assert target["labels"].tolist() == [8]
    assert len({image.numpy().tobytes() for image, _ in samples}) == COUNT


def assert_aligned(images, masks):
    assert (images.shape, masks.shape) == ((COUNT, 3, 48, 56), (COUNT, 1, 48, 56))
    assert masks.unique().tolist() == [0, 8]
    assert ((images[:, :1] > 0.5) != (masks == 8)).sum() < 0.03 * (masks == 8).sum()


def test_segmentation_in_a_compose_under_spawn(voc):
    transforms = v2.Compose([v2.ToImage(), AUG, v2.ToDtype(torch.float32, scale=True)])
    dataset = datasets.wrap_dataset_for_transforms_v2(datasets.VOCSegmentation(voc, transforms=transforms))
    [(images, masks)] = DataLoader(dataset, batch_size=COUNT, num_workers=1, multiprocessing_context="spawn")
    assert_aligned(images, masks)


def test_augmented_dataset_takes_a_wrapped_dataset(voc):
    dataset = AugmentedDataset(datasets.wrap_dataset_for_transforms_v2(datasets.VOCSegmentation(voc)), AUG)
    [(images, masks)] = DataLoader(dataset, batch_size=COUNT)
    assert_aligned(images / 255, masks)


def test_classification(voc):
    folder = datasets.ImageFolder(voc / "VOCdevkit", transform=v2.Compose([v2.ToImage(), AUG]))
    image, label = datasets.wrap_dataset_for_transforms_v2(folder)[0]
    assert (type(image), image.shape, label) == (tv.Image, (3, 48, 56), 0)
