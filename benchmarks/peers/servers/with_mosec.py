"""mosec with msgpack and one worker process. BATCH above 1 turns on its dynamic batching."""

import os
from typing import Any

from kernel import answer, answer_together
from mosec import Server, Worker
from mosec.mixin import MsgpackMixin

BATCH = int(os.environ["BATCH"])


class Ops(MsgpackMixin, Worker):
    def forward(self, data: Any) -> Any:
        return answer_together(data) if BATCH > 1 else answer(data)


if __name__ == "__main__":
    server = Server()
    server.append_worker(Ops, num=1, max_batch_size=BATCH, max_wait_time=1)
    server.run()
