"""Keeping several worker processes running, and stopping them."""

import socket
from time import monotonic
from weakref import WeakKeyDictionary

from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from service.api.telemetry.logs import log
from service.api.transport.last_call import Server

WORKER_SILENCE = 120  # seconds before one is taken to hang. uvicorn's 5 can pass while several start on one core.
SECONDS_TO_EXIT = 5  # for a worker whose draining is over


class Worker(Process):
    """One that runs our server."""

    def __init__(self, config: Config, sockets: list[socket.socket]) -> None:
        super().__init__(config, sockets)
        self._server = Server(config)


class Supervisor(Multiprocess):
    """uvicorn's waits on a worker that hangs, and meanwhile heeds neither signals nor the other workers."""

    could_not_start = False
    _has_served = False

    def __init__(self, config: Config, sockets: list[socket.socket]) -> None:
        super().__init__(config, sockets)
        self._pinged: WeakKeyDictionary[Process, float] = WeakKeyDictionary()

    def init_processes(self) -> None:
        self.processes = [self._start_worker() for _ in range(self.config.workers)]

    def _start_worker(self) -> Worker:
        worker = Worker(self.config, self.sockets)
        worker.start()
        return worker

    def keep_subprocess_alive(self) -> None:
        for index, worker in enumerate(self.processes):
            if self.should_exit.is_set() or self._is_well(worker):
                continue
            worker.kill()
            worker.join()
            has_failed = (worker.exitcode or 0) > 0  # by itself, and not by a signal
            if worker.exitcode == STARTUP_FAILURE or (has_failed and not self._has_served):
                log.error("Worker %s could not start, so the server stops", worker.pid)
                self.could_not_start = True
                self.should_exit.set()
                return
            self.processes[index] = self._start_worker()
            log.warning(
                "Worker %s ended with status %s or stopped answering, and was replaced", worker.pid, worker.exitcode
            )

    def _is_well(self, worker: Process) -> bool:
        """Each call looks for the answer to the ping before, so none has to wait."""
        pipe = worker.parent_conn
        if worker in self._pinged and pipe.poll():
            self._has_served |= pipe.recv()  # whether it has started
            del self._pinged[worker]
        if worker not in self._pinged:
            pipe.send(b"ping")
            self._pinged[worker] = monotonic()
        return worker.exitcode is None and monotonic() < self._pinged[worker] + self.config.timeout_worker_healthcheck

    def terminate_all(self) -> None:
        for listener in self.sockets:  # or the port would stay open, with nobody accepting, until the last worker ends
            listener.close()
        super().terminate_all()

    def join_all(self) -> None:
        draining = self.config.timeout_lame_duck + (self.config.timeout_graceful_shutdown or 0)
        deadline = monotonic() + draining + SECONDS_TO_EXIT
        for worker in self.processes:
            while worker.exitcode is None and monotonic() < deadline:
                worker.process.join(0.5)
            if worker.exitcode is None:
                log.warning("Worker %s did not stop in time, and was killed", worker.pid)
                worker.kill()
                worker.join()
