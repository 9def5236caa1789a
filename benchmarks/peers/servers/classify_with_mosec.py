"""mosec with msgpack, one worker process and dynamic batching."""

import os
from typing import Any

from classify import classify_together, logits_of, reply
from mosec import Server, Worker
from mosec.mixin import MsgpackMixin


class Classify(MsgpackMixin, Worker):
    def forward(self, data: list[Any]) -> list[Any]:
        return [reply(*answer) for answer in classify_together(list(map(logits_of, data)))]


if __name__ == "__main__":
    server = Server()
    server.append_worker(Classify, num=1, max_batch_size=int(os.environ["BATCH"]), max_wait_time=1)
    server.run()
