"""Daemons that are forked from one warm process, which spares each of them a second of imports."""

import multiprocessing
import os
import resource
import subprocess

from tests.support import daemons

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.warm"])


class _Process(_FORKS.Process):
    """With the methods of `subprocess.Popen` that the tests use."""

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired("streamhmm run", timeout)
        return self.exitcode

    def send_signal(self, number):
        if self.exitcode is None:
            os.kill(self.pid, number)


class Daemon(daemons.Daemon):
    def start(self, wait=True, doom=None, largest_file=resource.RLIM_INFINITY):
        """`doom` is a point at which to be killed, such as "before Store.append 40"."""
        (log := self.folder / "log").write_text("")
        arguments = str(self.config), str(log), self._environment, doom, largest_file
        self.process = _Process(target=_run, args=arguments)
        self.process.start()
        if wait:
            self.wait_for("ready")
        return self


def _run(config, log, environment, doom, largest_file):
    from streamhmm.cli.main import main
    from tests.support.killer import arm

    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    os.environ.clear()
    os.environ.update(environment)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, resource.RLIM_INFINITY))
    if doom:
        arm(*doom.split())
    main(["run", config])
