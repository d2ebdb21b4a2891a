"""The command in a process of its own, forked as a sweep's trials are, to spare it the imports."""

import os
import resource
import tempfile
from pathlib import Path

from udlens_cli.sweeps import workers
from udlens_cli.sweeps.local import run_command


def _run(arguments, file_size):
    from lightning.pytorch.utilities.rank_zero import rank_zero_only

    rank_zero_only.rank = int(os.environ.get("SLURM_PROCID", 0))  # as Lightning's import has it
    if file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    simulated = os.environ.get("UDLENS_TEST_ACCELERATOR") == "sim"
    run_command(arguments, "second_device" if simulated else "udlens_cli")


class Fork:
    """Keywords are environment variables, and None unsets one."""

    def __init__(self, *arguments, file_size=None, **variables):
        changed = os.environ | {"WANDB_SERVICE": None} | variables
        environment = {name: str(value) for name, value in changed.items() if value is not None}
        self.folder = tempfile.TemporaryDirectory()
        self.output = Path(self.folder.name) / "output"
        self.process = workers.start(
            _run, list(map(str, arguments)), file_size, environment=environment, output=self.output
        )

    def result(self):
        """The exit status, and all that was printed."""
        self.process.join(400)
        workers.stop([self.process])
        with self.folder:
            return self.process.exitcode, self.output.read_text()

    def succeeds(self):
        status, output = self.result()
        assert status == 0, output
        return output
