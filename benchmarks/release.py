"""The last release as a contender. Its client runs in a process of its own, since both are called augd."""

import multiprocessing.connection
import subprocess
import sys

from tests.support import release
from tests.support.servers import environment

from . import loaders


class ReleasedContender(loaders.Contender):
    def __init__(self, name, workload, server):
        super().__init__(None, workload.batch)
        self._pipe, theirs = multiprocessing.Pipe()
        command = [sys.executable, "-m", __name__, str(theirs.fileno())]
        self._process = subprocess.Popen(command, env=environment(**release.client()), pass_fds=[theirs.fileno()])
        theirs.close()
        self._pipe.send((name, workload, server))

    def _ask(self, method, *arguments):
        self._pipe.send((method, arguments))
        result, self.workers, self.rate = self._pipe.recv()
        return result

    def use_workers(self, workers):
        self._ask("use_workers", workers)

    def run(self, samples):
        return self._ask("run", samples)

    def rate_on_one_core(self):
        return self._ask("rate_on_one_core")

    def find_best_workers(self, guess, seconds, choices):
        self._ask("find_best_workers", guess, seconds, choices)

    def close(self):
        self._pipe.send(None)
        self._process.wait()


def contenders(workload, server):
    return {f"{name}, last release": ReleasedContender(name, workload, server) for name in loaders.RELEASED}


if __name__ == "__main__":
    pipe = multiprocessing.connection.Connection(int(sys.argv[1]))
    name, workload, server = pipe.recv()
    contender = loaders.contenders_for(workload, server, {}, shared=False)[name]
    for method, arguments in iter(pipe.recv, None):
        pipe.send((getattr(contender, method)(*arguments), contender.workers, contender.rate))
