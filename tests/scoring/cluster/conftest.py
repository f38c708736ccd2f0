"""A real scheduler and real workers, each a process of its own, all on 127.0.0.1."""

import json
import os
import subprocess
import sys

import pytest

from tests.scenes import wait_for

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class Machines:
    def __init__(self, folder, *flags, security=None):
        from distributed import Client

        self._folder, self._flags, self._started, self.client = folder, flags, {}, None
        file = folder / "scheduler.json"
        try:
            self._start("scheduler", "scheduler", "--port", 0, "--scheduler-file", file)
            wait_for(lambda: file.exists() and file.read_text().endswith("\n}"))
            self.address = json.loads(file.read_text())["address"]
            self.client = Client(self.address, set_as_default=False, security=security)
        except BaseException:
            self.close()
            raise

    def add_workers(self, *names, **environment):
        for name in names:
            options = [
                "--name",
                name,
                "--nthreads",
                1,
                "--no-nanny",
                "--local-directory",
                self._folder / name,
            ]
            self._start(name, "worker", self.address, *options, **environment)
        # A worker is listed as it connects, but gets no shard until it has set up the plugins, which import mcdcli.
        running = lambda dask_scheduler: [each.name for each in dask_scheduler.running]  # noqa: E731
        wait_for(lambda: set(names) <= set(self.client.run_on_scheduler(running)))

    def workers(self):
        return self.client.run_on_scheduler(lambda dask_scheduler: dict(dask_scheduler.aliases))

    def plugins(self):
        names = self.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
        return [name for name in names if name.startswith("mcdcli")]

    def loads(self, name):
        return (self._folder / f"{name}.log").read_text().count("mcdcli loaded")

    def signal(self, name, number):
        self._started[name].send_signal(number)

    def kill(self, name):
        process = self._started.pop(name)
        process.kill()
        process.wait()
        if "scheduler" in self._started:
            wait_for(lambda: name not in self.workers())

    def close(self):
        if self.client:
            self.client.close()
        for process in self._started.values():
            process.kill()
            process.wait()

    def _start(self, name, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *map(str, [*arguments, *LOOPBACK, *self._flags])]
        with (self._folder / f"{name}.log").open("w") as log:
            self._started[name] = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self._folder, env=os.environ | environment
            )


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    made = []

    def make(*flags, **options):
        made.append(Machines(tmp_path_factory.mktemp("cluster"), *flags, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(scope="module")
def cluster(machines):
    started = machines()
    started.add_workers("one", "two")
    return started
