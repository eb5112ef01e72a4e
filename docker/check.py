"""Builds both images with buildah, and runs them as the compose file says. It needs no Docker engine.

Run it as root, with a Python that has augd. Arguments go to `buildah build`. COMPOSE names the compose command.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import augd

HERE = Path(__file__).resolve().parent
# buildah's chroot isolation makes none of these namespaces, and an engine would.
APART = ["unshare", "--net", "--ipc"]
OWN_PIDS = ["--pid", "--kill-child", "--mount-proc"]


def output(*command: Any) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def require(holds: object, claim: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        sys.exit(1)


def services(*files: str) -> Any:
    compose = shlex.split(os.environ.get("COMPOSE", "docker compose"))
    flags = [f"--file={HERE / name}" for name in files]
    return json.loads(output(*compose, *flags, "config", "--format=json"))["services"]


class Container:
    """One service of the compose file, with `volume` standing in for its named volume."""

    def __init__(self, service: dict[str, Any], volume: Path) -> None:
        build = service["build"]
        image = f"localhost/augd-{build['target']}"
        flags = ["--format=docker", f"--target={build['target']}", f"--tag={image}", *sys.argv[1:]]
        dockerfile = Path(build["context"], build["dockerfile"])
        subprocess.run(["buildah", "build", *flags, f"--file={dockerfile}", build["context"]], check=True)
        self.config = json.loads(output("buildah", "inspect", "--type=image", image))["Docker"]["config"]
        self.default_command = (self.config.get("Entrypoint") or []) + self.config["Cmd"]
        self.name = output("buildah", "from", "--pull-never", image)
        (mount,) = service["volumes"]
        self.mount_point = Path(output("buildah", "mount", self.name) + mount["target"])
        self.variables = dict(service.get("environment", {}))
        self._flags = [f"--volume={volume}:{mount['target']}:{'ro' if mount.get('read_only') else 'rw'}"]
        self._flags += [f"--cap-drop={name}" for name in service["cap_drop"]]
        # buildah 1.28 cannot add a group, so the service's extra group becomes its first.
        user, _, group = self.config["User"].partition(":")
        self.user = f"{user}:{service.get('group_add', [group])[0]}"

    def command(self, *command: str, user: str | None = None) -> list[str]:
        variables = [f"--env={name}={value}" for name, value in self.variables.items()]
        return ["buildah", "run", *self._flags, *variables, f"--user={user or self.user}", self.name, "--", *command]

    def run(self, *command: str, user: str | None = None) -> subprocess.CompletedProcess[str]:
        whole = [*APART, *OWN_PIDS, *self.command(*command, user=user)]
        return subprocess.run(whole, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600)

    def is_healthy(self) -> bool:
        return self.run(*self.config["Healthcheck"]["Test"][1:]).returncode == 0


@contextlib.contextmanager
def serving(server: Container, address: str) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen([*APART, *server.command(*server.default_command)], stdin=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 120
        while not (healthy := server.is_healthy()) and process.poll() is None and time.monotonic() < deadline:
            time.sleep(1)
        require(healthy, "the health check passes once the server is up")
        yield process
    finally:
        with contextlib.suppress(augd.ServerUnavailable):
            os.kill(augd.status(address)["pid"], signal.SIGKILL)
        process.terminate()
        process.wait()


def check_outside_client(address: str) -> None:
    image = np.random.default_rng(0).random((200, 300), np.float32)
    aug = augd.Pipeline([augd.Rot90(1), augd.Brightness(2)], axes="YX", server=address, timeout=300)
    require(np.allclose(aug(image), 2 * np.rot90(image)), "a client outside the container gets the right sample")
    require(augd.status(address)["memory"]["shared"] > 0, "it travels in shared memory")


def check_trainer(trainer: Container) -> None:
    refused = trainer.run("augd", "status", user=trainer.config["User"])
    require(refused.returncode and "--group" in refused.stdout, "a user outside the server's group is refused")
    result = trainer.run(*trainer.default_command)
    print(result.stdout)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    require(result.returncode == 0 and losses[-1] < losses[0] / 2, "the trainer learns")
    require(re.search(r" [1-9]\d* bytes of shared memory", result.stdout), "the trainer uses shared memory")


def main(scratch: Path) -> None:
    # A store of its own, so that nothing is left in the user's.
    storage = scratch / "storage.conf"
    storage.write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{scratch}/store"\nrunroot = "{scratch}/run"\n')
    os.environ.update(BUILDAH_ISOLATION="chroot", CONTAINERS_STORAGE_CONF=str(storage))

    cpu, nvidia = services("compose.yaml"), services("compose.yaml", "compose.nvidia.yaml")
    (gpu,) = nvidia["server"]["deploy"]["resources"]["reservations"]["devices"]
    require(gpu["driver"] == "nvidia" and "deploy" not in cpu["server"], "only the override asks for a GPU")

    volume = scratch / "volume"
    address = f"ipc://{volume}/augd.sock"
    server = Container(cpu["server"], volume)
    output("cp", "-a", server.mount_point, volume)  # as an engine fills a new volume
    require(int(server.run("id", "-u").stdout) != 0, "the server is not root")
    require(not server.is_healthy(), "the health check fails while no server runs")
    doctor = server.run("sh", "-c", "LD_DEBUG=libs LD_DEBUG_OUTPUT=/tmp/loads augd doctor && cat /tmp/loads.*")
    require(doctor.returncode == 0, "a device works")
    require("find library=libnvidia-opencl.so.1" in doctor.stdout, "the server looks for NVIDIA's library")
    refused = server.run("env", f"AUGD_DEVICE={nvidia['server']['environment']['AUGD_DEVICE']}", "augd", "serve")
    require(refused.returncode and "no device matches" in refused.stdout, "the override needs a GPU to start")

    with serving(server, address) as process:
        check_outside_client(address)
        os.kill(augd.status(address)["pid"], signal.SIGKILL)
        process.wait(60)
    with serving(server, address) as process:  # over the dead server's sockets
        check_outside_client(address)
        check_trainer(Container(cpu["trainer"], volume))
        os.kill(augd.status(address)["pid"], signal.SIGTERM)
        require(process.wait(60) == 0 and not any(volume.iterdir()), "SIGTERM stops the server and empties the volume")

    print("As `docker run --user` would, with an id that the image does not know:", flush=True)
    os.chown(volume, 4321, 4321)
    server.user, server.variables = "4321:4321", {}
    with serving(server, address):
        check_outside_client(address)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="augd-docker-") as folder:
        os.chmod(folder, 0o755)
        main(Path(folder))
