"""`Cases` finds each case's files, and gives samples that a loader can batch."""

import pickle
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
import SimpleITK
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from augd.io import Cases
from tests.cli.test_preview_dicom import write_series
from tests.support.scans import RAS, SPACING, VOLUME, save, save_with_grey_palette
from tests.support.servers import run_script
from tests.support.systems import with_method

IDS = (VOLUME % 50 == 7).astype(np.uint8) * 2
FOLDERS = {"image": "images", "label": "labels"}


def cases_of(images, labels=None, **arguments):
    for folder, names, volume in (("images", images, VOLUME), ("labels", labels or "", IDS)):
        for number, name in enumerate(names.split()):
            save(Path(folder, name), volume + number * (volume is VOLUME))
    return Cases(FOLDERS if labels else {"image": "images"}, **({"axes": "CZYX", "cache": "cache"} | arguments))


def test_a_sample_has_its_arrays_name_spacing_and_foreground():
    save("images/a.nii.gz", codes="LPS")
    save("labels/a.nii.gz", IDS.astype(np.float32), "IRA")
    [sample] = Cases(FOLDERS, axes="CZYX", cache="cache")
    assert list(sample) == ["image", "label", "name", "spacing", "foreground"]
    assert_array_equal(sample["image"], VOLUME[None], strict=True)
    assert_array_equal(sample["label"], IDS, strict=True)
    assert (sample["name"], sample["spacing"]) == ("a", SPACING)
    assert sample["foreground"].counts == {0: (IDS == 0).sum(), 2: (IDS == 2).sum()}
    for id_, voxels in sample["foreground"].voxels.items():
        assert sorted(voxels.tolist()) == np.argwhere(id_ == IDS).tolist()


@pytest.mark.parametrize(
    ("images", "labels", "names", "channels"),
    [
        ("Case1.NII.GZ b.v2.nii é.nii", "case1.nii B.V2.nii.gz e\N{COMBINING ACUTE ACCENT}.mgz", "b.v2 Case1 é", 1),
        ("a_0000.nii a_0001.nii b_0000.nii b_0001.nii", "a.nii b.nii", "a b", 2),
        ("a_0000.nii", "a.nii", "a", 1),
        ("a_0000.nii a_0001.nii", "a_0000.nii a_0001.nii", "a_0000 a_0001", 1),
        ("a.nii b.img", "a_seg.nii b-mask.nii", "a b", 1),
        ("a_0000.nii a_0001.nii b_0000.nii b_0001.nii", None, "a b", 2),
        ("a_0000.nii b_0001.nii", "a_0000.nii b_0001.nii", "a_0000 b_0001", 1),
        ("a_0001.nii a_0002.nii", None, "a_0001 a_0002", 1),
    ],
)
def test_names_match_as_people_write_them(images, labels, names, channels):
    Path("images/.ipynb_checkpoints").mkdir(parents=True)
    for stray in (".DS_Store", "._a.nii", "Thumbs.db", "dataset.json", "notes.txt"):
        Path("images", stray).write_bytes(b"\0stray")
    cases = cases_of(images, labels)
    assert cases.names == names.split()
    assert np.diff(cases[0]["image"][:, 0, 0, 0]).tolist() == [1] * (channels - 1)


@pytest.mark.parametrize(
    ("images", "labels", "complaint"),
    [
        ("a.nii b.nii", "a.nii c.nii", "has no image for c.nii; and .* has no label for b.nii"),
        ("a.nii A.nii.gz", "a.nii", "name the same case"),
        ("a_0000.nii a_0001.nii b_0000.nii", "a.nii b.nii", "'a' has 2 channels, and that of 'b' has 1"),
        ("a_0000.nii a_0001.nii b_0001.nii", "a.nii b.nii", "b_0001.nii has the channels _0001"),
        ("a_0000.nii a_0001.nii b_0000.nii", None, "'a' has 2 channels"),
        ("a_0000.nii a_0001.nii", None, "may be 2 cases, or the channels of one"),
    ],
)
def test_files_that_do_not_pair_up_are_named(images, labels, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        cases_of(images, labels)


@pytest.mark.parametrize(
    ("label", "affine", "complaint"),
    [
        (IDS[1:], RAS, "must share one grid"),
        (IDS, RAS @ nib.affines.from_matvec(np.eye(3), [0, 2, 0]), "2 voxels from"),
        (IDS, np.eye(4), "voxels from"),
        (IDS / 3, RAS, "not whole numbers"),
    ],
)
def test_a_wrong_label_is_named_before_training(label, affine, complaint):
    cases_of("a.nii b.nii c.nii", "a.nii c.nii b.nii")
    for name in "bc":
        save(f"labels/{name}.nii", label, affine=affine)
    with pytest.raises(augd.InvalidInput, match=rf"(?s)b\.nii.*{complaint}.*c\.nii"):
        Cases(FOLDERS, axes="CZYX", cache="cache")


def test_listed_cases_stack_channels_and_pass_other_entries_through():
    files = [
        {"image": [save(f"{name}/t1.nii"), Path(save(f"{name}/t2.nii", -VOLUME, "PIL"))], "grade": grade}
        for grade, name in enumerate("ab")
    ]
    cases = Cases(files, axes="ZYXC", cache="cache")
    assert_array_equal(cases[1]["image"], np.stack([VOLUME, -VOLUME], -1))
    assert (cases.names, cases[1]["grade"], "foreground" in cases[1]) == (["a/t1", "b/t1"], 1, False)
    assert Cases([files[0] | {"name": "first"}], axes="ZYXC", cache="cache").names == ["first"]
    with pytest.raises(augd.InvalidInput, match="absent.nii"):
        Cases([{"image": "absent.nii"}], axes="ZYX", cache="cache")


def test_slices_count_cases_and_repeats_count_samples():
    cases = cases_of("a.nii b.nii c.nii", repeat=2)
    assert [sample["name"] for sample in cases] == list("abcabc")
    assert [sample["name"] for sample in cases[1:]] == list("bcbc")
    assert (cases[np.array([2, 0])].names, cases[np.int64(-1)]["name"], len(cases[:0])) == (["c", "a"], "c", 0)
    with pytest.raises(IndexError):
        cases[6]


def test_prepare_has_each_files_own_spacing():
    prepare = augd.Pipeline([augd.Resample(0.5), augd.Brightness(2)], axes="CZYX")
    [sample] = cases_of("a.nii", "a.nii", prepare=prepare)
    zoom = {"zoom": (6, 2, 1), "grid_mode": True, "mode": "nearest"}
    assert_allclose(sample["image"][0], 2 * ndimage.zoom(VOLUME * 1.0, order=1, **zoom), atol=1e-3)
    assert_array_equal(sample["label"], ndimage.zoom(IDS, order=0, **zoom))
    assert (sample["spacing"], sample["foreground"].shape) == ((0.5, 0.5, 0.5), (30, 12, 7))
    with pytest.warns(augd.AugdWarning, match="is random"):
        cases_of("a.nii", "a.nii", prepare=augd.Pipeline([augd.Flip()], axes="CZYX"))


def test_plain_tiffs_and_pictures():
    for folder in FOLDERS.values():
        Path(folder).mkdir()
    tifffile.imwrite("images/a.tif", VOLUME)
    tifffile.imwrite("labels/a.tiff", IDS)
    [sample] = Cases(FOLDERS, axes="CZYX", cache="cache")
    assert (sample["image"].shape, sample["spacing"]) == ((1, 5, 6, 7), (1, 1, 1))
    with pytest.raises(augd.InvalidInput, match="stored_axes"):
        Cases({"image": "images"}, axes="CZYX", cache="cache")
    with pytest.raises(augd.InvalidInput, match="spacing is unknown"):
        Cases(FOLDERS, axes="CZYX", cache="cache", prepare=augd.Pipeline([augd.Resample(2)], axes="CZYX"))

    PIL.Image.fromarray(np.dstack([IDS[0]] * 3)).save("grey.png")
    PIL.Image.fromarray(np.dstack([IDS[0], IDS[1], IDS[2]])).save("colours.png")
    tifffile.imwrite("channels.tif", VOLUME, metadata={"axes": "CYX"})
    files = [{"image": "channels.tif", "mask": "grey.png"}]
    [sample] = Cases(files, axes="YXC", cache="cache")
    assert_array_equal(sample["mask"], IDS[0], strict=True)
    assert sample["image"].shape == (6, 7, 5)
    with pytest.raises(augd.InvalidInput, match="colours.png has colours"):
        Cases([files[0] | {"mask": "colours.png"}], axes="YXC", cache="cache")


def test_cases_in_other_units_are_refused():
    tifffile.imwrite("plain.tif", VOLUME, metadata={"axes": "ZYX"})
    files = [{"image": save("a.nii")}, {"image": "plain.tif"}]
    with pytest.raises(augd.InvalidInput, match="'a' has a spacing in mm, and 'plain' has no spacing"):
        Cases(files, axes="ZYX", cache="cache")
    assert [sample["spacing"] for sample in Cases(files, axes="ZYX", cache="cache", spacing=2)] == [(2, 2, 2)] * 2


@pytest.mark.parametrize("method", [with_method("fork"), "spawn"])
def test_cases_of_several_dtypes_make_one_batch(method):
    cases_of("a.nii", "a.nii")
    save("images/b.nii", VOLUME / np.float32(4))
    save("labels/b.nii", IDS.astype(np.int16) * 150)
    prepare = augd.Pipeline([augd.Lambda(lambda sample, rng: sample)], axes="CZYX")
    cases = pickle.loads(pickle.dumps(Cases(FOLDERS, axes="CZYX", cache="cache", prepare=prepare)))
    aug = augd.Pipeline([augd.RandomCrop(1, "foreground")], axes="CZYX", spacing="spacing")
    dataset = augd.torch.AugmentedDataset(cases, aug)
    [batch] = torch.utils.data.DataLoader(dataset, 2, num_workers=1, multiprocessing_context=method)
    assert (batch["label"].ravel().tolist(), batch["name"]) == ([2, 300], ["a", "b"])
    assert (batch["image"].ravel() * torch.tensor([1, 4]) % 50).tolist() == [7, 7]


def test_it_needs_no_torch(tmp_path):
    cases_of("a.nii.gz", "a.nii.gz")
    program = (
        f"import sys, augd\nprint(augd.io.Cases({FOLDERS}, axes='ZYX', cache='new')[0]['name'], 'torch' in sys.modules)"
    )
    result = run_script(program, tmp_path)
    assert result.stdout == "a False\n"
    assert "1/1" in result.stderr


def test_entries_go_by_their_keys_whatever_their_order():
    image, label = save("a.nii", VOLUME.astype(np.float32)), save("b.nii", IDS)
    reorder = augd.Pipeline([augd.Lambda(lambda sample, rng: dict(reversed(sample.items())))], axes="ZYX")
    files = [{"image": image, "label": label}, {"label": label, "image": image}]
    for sample in Cases(files, axes="ZYX", cache="cache", prepare=reorder):
        assert_array_equal(sample["label"], IDS, strict=True)
    with pytest.raises(augd.InvalidInput, match="would leave it behind"):
        Cases([{"image": image, "label": IDS}], axes="ZYX", cache="cache", prepare=reorder)


def test_scans_are_read_as_the_cases_were():
    prepare = augd.Pipeline([augd.Resize(2)], axes="CZYX")
    cases = cases_of("a_0000.nii a_0001.nii", "a.nii", prepare=prepare)
    [case] = cases.scans()
    for image in (case["image"], augd.io.read(cases.files[0]["image"], axes="CZYX")):
        assert_array_equal(image, [VOLUME, VOLUME + 1])
    augd.io.write("b.nii", case["label"], like=case["image"])
    assert_array_equal(nib.load("b.nii").dataobj, IDS.T)


def test_a_dicom_series_is_one_case_and_may_grow():
    write_series("images", VOLUME, numbers=[0, 1, 2])
    with pytest.raises(augd.InvalidInput, match="parts of one series"):
        Cases({"image": "images"}, axes="ZYX", cache="cache")
    cases = Cases([{"image": "images/IM0"}], axes="ZYX", cache="images/cache")
    write_series("images", VOLUME, numbers=[3, 4])
    assert cases[0]["image"].size == VOLUME.size


def test_a_grey_palette_is_a_grey_image():
    greys = VOLUME[4].astype(np.uint8)
    save_with_grey_palette(greys, "a.png")
    assert_array_equal(Cases([{"image": "a.png"}], axes="YX", cache="cache")[0]["image"], greys)


@pytest.mark.parametrize("table", [[[1, 2, 3]], [np.ones(3)], np.ones((1, 3))])
def test_a_table_is_not_left_behind_by_prepare(table):
    save("a.nii")
    with pytest.raises(augd.InvalidInput, match="leave it behind"):
        Cases([{"image": "a.nii", "dots": table}], axes="ZYX", prepare=augd.Pipeline([augd.Resample(2)], axes="ZYX"))


def label_saved_with_a_slope(values, dtype):
    save("images/a.nii.gz")
    old = nib.load(save("labels/a.nii.gz", IDS.astype(dtype)))
    nib.save(nib.Nifti1Image(values.T.astype(float), old.affine, old.header), "labels/a.nii.gz")
    assert nib.load("labels/a.nii.gz").dataobj.slope != 1
    return Cases(FOLDERS, axes="CZYX", cache="cache")[0]["label"]


@pytest.mark.parametrize(("top", "dtype"), [(2, "uint8"), (13, "uint8"), (117, "uint8"), (2035, "int16")])
def test_ids_that_nibabel_has_spread_over_their_dtype_are_whole_again(top, dtype):
    ids = np.linspace(0, top, IDS.size).round().reshape(IDS.shape)
    assert_array_equal(label_saved_with_a_slope(ids, dtype), ids)


@pytest.mark.parametrize("top", [1, 100, 2035])
def test_a_slope_makes_no_ids_of_other_values(top):
    with pytest.raises(augd.InvalidInput, match="not whole numbers"):
        label_saved_with_a_slope(np.linspace(0, top, IDS.size).reshape(IDS.shape), "uint8")


@pytest.mark.parametrize("count", [3, 4])
def test_masks_that_tifffile_took_for_colours_are_read_once_their_axes_are_named(count, rng):
    masks = rng.integers(0, 2, (count, 20, 24), np.uint8)
    tifffile.imwrite("image.tif", np.zeros((1, 20, 24), np.float32))
    tifffile.imwrite("label.tif", masks, photometric="rgb", planarconfig="separate")
    files = [{"image": "image.tif", "label": "label.tif"}]
    with pytest.raises(augd.InvalidInput, match="stored_axes=` if its planes are masks"):
        Cases(files, axes="CYX", cache="cache")
    assert_array_equal(Cases(files, axes="CYX", stored_axes="CYX", cache="cache")[0]["label"], masks)


@pytest.mark.parametrize("degrees", [5, 17, 163])
def test_a_mask_from_itk_fits_the_series_of_a_tilted_gantry(degrees):
    tilt = [1, 0, 0, 0, round(np.cos(np.radians(degrees)), 6), round(-np.sin(np.radians(degrees)), 6)]
    for z in range(len(VOLUME)):
        write_series(
            "ct",
            VOLUME.astype(np.uint16),
            [z],
            prefix=f"{z}-",
            ImageOrientationPatient=tilt,
            ImagePositionPatient=[0, 0, 5 * z],
        )
    mask = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("ct")) % 50 > 20
    SimpleITK.WriteImage(mask, "mask.nii")
    [sample] = Cases([{"image": "ct", "label": "mask.nii"}], axes="ZYX", cache="cache")
    assert_array_equal(sample["label"], sample["image"] % 50 > 20)
    assert Cases([{"image": "mask.nii", "label": "ct"}], axes="ZYX", cache="cache")[0]["label"].shape == VOLUME.shape
    mask.SetOrigin(np.add(mask.GetOrigin(), (2, 0, 0)))
    SimpleITK.WriteImage(mask, "moved.nii")
    with pytest.raises(augd.InvalidInput, match="do not correspond"):
        Cases([{"image": "ct", "label": "moved.nii"}], axes="ZYX", cache="cache")
