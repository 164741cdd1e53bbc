"""Runs programs, and measures them."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .conditions import memory
from .model import CPU, MEMORY, PER_RECORD, TIME, Failure, Sample

Command = Sequence[str | Path]

# In seconds. Only a contender that is stuck waits this long.
PATIENCE = 600


def output_of(command: Command, folder: Path | None = None) -> str:
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise Failure(f"{command[0]} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


class Process:
    """A program that runs in `folder`, with the files `stdout` and `stderr` there."""

    def __init__(self, command: Command, folder: Path) -> None:
        self.folder = folder
        with open(folder / "stdout", "wb") as stdout, open(folder / "stderr", "wb") as stderr:
            self.started = time.perf_counter()
            self.child = subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )

    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def cpu(self) -> float:
        """So far, in user and kernel mode, and in all threads."""
        # Linux's clock id for a process, as clock_getcpuclockid makes it.
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def memory(self, kind: str = "VmHWM") -> int:
        return memory(kind, f"/proc/{self.child.pid}/status")

    def log(self) -> str:
        return (self.folder / "stderr").read_text(errors="replace")

    def failure(self, what: str) -> Failure:
        return Failure(f"{what}. Its log ends:\n{self.log()[-2000:]}")

    def wait_until(self, condition: Callable[[], bool], what: str, every: float = 0.005) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.expect_running(what, deadline)
            time.sleep(every)

    def expect_running(self, what: str, deadline: float) -> None:
        if self.child.poll() is not None:
            raise self.failure(f"it exited with {self.child.returncode} before {what}")
        if time.monotonic() > deadline:
            raise self.failure(f"it was given up while waiting for {what}")

    def stop(self) -> None:
        self.child.terminate()
        try:
            status = self.child.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise self.failure("it did not stop") from None
        # A JVM reports the signal even after a clean stop.
        if status not in (0, 128 + signal.SIGTERM):
            raise self.failure(f"it stopped with {status}")


@contextmanager
def running(command: Command, folder: Path) -> Iterator[Process]:
    process = Process(command, folder)
    try:
        yield process
    finally:
        if process.child.poll() is None:
            os.killpg(process.child.pid, signal.SIGKILL)
            process.child.wait()


def run_to_end(gnu_time: Path, command: Command, folder: Path, records: int) -> Sample:
    # A child's peak memory starts at that of the process which forked it. GNU time is small.
    with running([gnu_time, "--format=%M", "--output=peak", *command], folder) as process:
        watchdog = threading.Timer(PATIENCE, os.killpg, [process.child.pid, signal.SIGKILL])
        watchdog.start()
        try:
            _, status, usage = os.wait4(process.child.pid, 0)
            elapsed = process.elapsed()
        finally:
            watchdog.cancel()
        process.child.returncode = os.waitstatus_to_exitcode(status)
    if process.child.returncode != 0:
        raise process.failure(f"it exited with {process.child.returncode} after {elapsed:.0f} s")
    peak = int((folder / "peak").read_text()) * 1024
    return throughput(elapsed, records, usage.ru_utime + usage.ru_stime, peak)


def throughput(elapsed: float, records: int, cpu: float, peak: int) -> Sample:
    return {TIME: elapsed, PER_RECORD: elapsed / records, CPU: cpu, MEMORY: peak}


def size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
