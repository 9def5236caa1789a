import numpy as np
import pytest

from service.engine import jobs
from service.ops.registry import find_op


@pytest.mark.parametrize(
    ("name", "arguments", "is_kept"),
    [
        ("histogram", {"bins": 256}, True),
        ("histogram", {"bins": 10**6}, False),
        ("histogram", {"edges": list(range(5000))}, False),
        ("percentile", {"q": [25, 50, 75]}, True),
        ("percentile", {"q": list(range(100))}, False),
    ],
)
def test_a_plan_with_long_arguments_is_not_kept(name, arguments, is_kept):
    op = find_op(name)
    first, second = (jobs.op_job(op, op.arguments.read(arguments), [np.ones(3)]) for _ in range(2))
    assert (first.outputs is second.outputs) == first.is_small == is_kept
