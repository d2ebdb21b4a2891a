"""The command in a process of its own, forked as a sweep's trials are, to spare it the imports."""

import os
import resource
import runpy
import socket
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path

import drawing
import shortcuts

from udlens_cli.sweeps import workers


def _take_rank():
    """As Lightning's import does."""
    from lightning.fabric.utilities.rank_zero import _get_rank, rank_zero_only

    rank_zero_only.rank = _get_rank() or 0


def _run(arguments, file_size):
    from udlens_cli.sweeps.local import run_command

    drawing.install()
    shortcuts.install()
    _take_rank()
    if file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    simulated = os.environ.get("UDLENS_TEST_ACCELERATOR") == "sim"
    run_command(arguments, "second_device" if simulated else "udlens_cli")


def _server():
    """Where the fork server is found."""
    workers._context()  # which starts it
    return {k: v for k, v in vars(forkserver._forkserver).items() if k.endswith(("address", "key"))}


def _run_pytest(arguments, server):
    """Its own forks come from the server that made it, since another would repeat the imports."""
    vars(forkserver._forkserver).update(server)
    forkserver.ensure_running = forkserver._forkserver.ensure_running = lambda: None
    _run_module(arguments, "pytest")


def _run_module(arguments, name):
    _take_rank()
    sys.argv = [name, *arguments]
    runpy.run_module(name, run_name="__main__", alter_sys=True)


class Fork:
    """`udlens`, or `python -m module`. Other keywords are environment variables; None unsets."""

    def __init__(self, *arguments, module=None, file_size=None, **variables):
        changed = os.environ | {"WANDB_SERVICE": None} | variables
        environment = {name: str(value) for name, value in changed.items() if value is not None}
        self.folder = tempfile.TemporaryDirectory()
        self.output = Path(self.folder.name) / "output"
        function, option = (_run_module, module) if module else (_run, file_size)
        if module == "pytest":
            function, option = _run_pytest, _server()
        self.process = workers.start(
            function, list(map(str, arguments)), option, environment=environment, output=self.output
        )

    def result(self):
        """The exit status, and all that was printed."""
        self.process.join(900)  # against a hang; the simulated device takes minutes
        workers.stop([self.process])
        with self.folder:
            return self.process.exitcode, self.output.read_text()

    def succeeds(self):
        status, output = self.result()
        assert status == 0, output
        return output


def two_tasks(*arguments, **variables):
    """What each of two processes printed, which started as `srun` starts them."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    job |= {"SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 2, "SLURM_NODEID": 0} | variables
    tasks = [Fork(*arguments, **job, SLURM_PROCID=rank, SLURM_LOCALID=rank) for rank in (0, 1)]
    return [task.succeeds() for task in tasks]


if __name__ == "__main__":  # for a launcher that forks, and takes a script
    _run(sys.argv[1:], None)
