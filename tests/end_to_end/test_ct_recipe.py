"""Medical programs that break in-process GPU libraries, each run with a private server."""

import json

import numpy as np

from tests.support.servers import has_exited, run_script, wait_until

THREADS = """
import json, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import augd

resample = augd.Pipeline([augd.Resample(1.5)], axes="CZYX", spacing=1)
together = threading.Barrier(4)

def task(number):
    if number < 4:
        together.wait(60)
    volume = np.arange(27, dtype=np.float32).reshape(1, 3, 3, 3) + 100 * number
    return resample(volume).tolist(), augd.status(timeout=60)["pid"]

with ThreadPoolExecutor(4) as pool:
    results, servers = zip(*pool.map(task, range(8)))
print(json.dumps({"results": results, "servers": servers, "samples": augd.status(timeout=60)["samples"]}))
"""

CT = """
import json, multiprocessing, os, sys
import numpy as np
import torch
import augd

SPACING = (2.5, 1.0, 1.0)
ORGAN_RADIUS = 24

class Scans(torch.utils.data.Dataset):
    '''A ball of 164 HU in air, far enough from the middle that few uniform patches would be centred on it.'''

    def __init__(self, pipeline):
        self.pipeline = pipeline

    def __len__(self):
        return 4

    def __getitem__(self, index):
        z, y, x = np.ogrid[:80, :240, :240]
        organ = (2.5 * (z - 40)) ** 2 + (y - 90) ** 2 + (x - 150) ** 2 < ORGAN_RADIUS**2
        image = np.where(organ, np.int16(164), np.int16(-1000))[None]
        scan = {"image": image, "label": organ.astype(np.uint8), "spacing": SPACING}
        patches = torch.utils.data.default_collate(self.pipeline.batch([scan] * 4))
        return patches | {"server": augd.status(timeout=60)["pid"], "opencl": "pyopencl" in sys.modules}

def train(pipeline):
    loader = torch.utils.data.DataLoader(Scans(pipeline), batch_size=None, num_workers=2)
    scans = list(loader)
    images, labels = (torch.cat([scan[key] for scan in scans]).numpy() for key in ("image", "label"))
    np.savez(os.environ["RESULT"], images=images, labels=labels)
    print(json.dumps([[scan["server"], scan["opencl"], scan["spacing"][0].tolist()] for scan in scans]))

if __name__ == "__main__":
    gain = 2
    pipeline = augd.Pipeline(
        [
            augd.Resample((2, 1.5, 1.5)),
            augd.Window(-57, 164),
            augd.RandomCrop(96, foreground="label"),
            augd.Lambda(lambda sample, rng: sample | {"image": sample["image"] * gain}),
            augd.Rotate((-12, 12)),
            augd.Scale((0.9, 1.1)),
        ],
        axes="CZYX",
        spacing="spacing",
    )
    child = multiprocessing.get_context("spawn").Process(target=train, args=(pipeline,))
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""


def test_four_threads_make_their_first_call_at_once(runtime_folder, tmp_path):
    report = json.loads(run_script(THREADS, tmp_path).stdout)
    # Two voxels of 1.5 have their centres at 0.25 and 1.75 of the three, and the volume is a linear ramp.
    z, y, x = np.meshgrid(*[[0.25, 1.75]] * 3, indexing="ij")
    wanted = [(9 * z + 3 * y + x + 100 * number)[None] for number in range(8)]
    np.testing.assert_allclose(report["results"], wanted, atol=1e-3)
    assert report["samples"] == 8
    (server,) = set(report["servers"])
    wait_until(lambda: has_exited(server), what="the private server to end with its program")


def test_a_ct_recipe_with_a_lambda_and_its_loader_in_a_spawned_child(runtime_folder, tmp_path):
    scans = json.loads(run_script(CT, tmp_path, RESULT=str(tmp_path / "patches.npz")).stdout)
    servers, loaded_opencl, depths = zip(*scans)
    with np.load(tmp_path / "patches.npz") as saved:
        images, labels = saved["images"], saved["labels"]

    assert (images.shape, images.dtype) == ((16, 1, 96, 96, 96), np.float32)
    assert (labels.shape, labels.dtype) == ((16, 96, 96, 96), np.uint8)
    assert depths == ([2] * 4,) * 4
    assert len({label.tobytes() for label in labels}) == 16
    ball = 4 / 3 * np.pi * 24**3 / (2 * 1.5 * 1.5)
    for image, label in zip(images[:, 0], labels):
        assert np.unique(label).tolist() == [0, 1]
        np.testing.assert_allclose([image.min(), image.max()], [0, 2], atol=1e-5)
        assert 0.95 * 0.9**3 < label.sum() / ball < 1.05 * 1.1**3
        # The patch is centred on a voxel of the ball, whose radius is at most 16 voxels.
        assert np.linalg.norm(np.argwhere(label).mean(axis=0) - 47.5) < 1.1 * 16 + 2
        assert label[image > 1.5].mean() > 0.99

    assert not any(loaded_opencl)
    (server,) = set(servers)
    wait_until(lambda: has_exited(server), what="the private server to end with its program")
