"""Runs programs with only loopback to talk to, since Ray and torch look for outside addresses by default.

They get process ids of their own too, so that whatever they leave is seen, and then ends with the namespace.
"""

import contextlib
import json
import os
import subprocess
import sys

import psutil
import pytest

from tests.support.servers import ROOT, environment, wait_until

_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
# The shell stays as process 1, where it collects orphans.
_NAMESPACE = [*_UNSHARE, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]


def run_isolated(*commands, folder, **variables):
    """Runs the commands side by side. All must succeed, and no server may outlive them."""
    variables = environment(AUGD_SERVER="", AUGD_RUNTIME_DIR=str(folder), **variables)
    variables["PATH"] += ":/usr/sbin:/sbin"
    try:
        subprocess.run([*_NAMESPACE, "true"], env=variables, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"cannot make a network namespace with `unshare` and `ip`: {getattr(error, 'stderr', error)}")
    whole = [*_NAMESPACE, sys.executable, "-m", "tests.scale.isolation", json.dumps(commands, default=str)]
    result = subprocess.run(whole, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]


def require_isolation():
    up = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert up == ["lo"], f"this program runs only under run_isolated, and here it could reach {up}"


def private_servers():
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if "augd_server.private" in process.cmdline():
                found.append(process.pid)
    return found


if __name__ == "__main__":
    require_isolation()
    for program in [subprocess.Popen(command) for command in json.loads(sys.argv[1])]:
        assert program.wait() == 0, f"{program.args} failed"
    wait_until(lambda: not private_servers(), 30, "every private server to exit")
