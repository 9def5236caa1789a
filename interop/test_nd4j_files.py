"""Files that the real ND4J has written, as files, as streams and as uploads."""

import numpy as np
import pytest

from harness.calls import outputs
from interop.nd4j.draws import DTYPES
from interop.nd4j.oracle import save_with_nd4j
from service.core.dtypes import finite_range
from tests.storage.samples import assert_same, download, noise, values_of

FORMS = {
    "c": lambda x: x,
    "f": lambda x: x,
    "permuted": lambda x: x.transpose(1, 0, 2),
    "reversed": lambda x: x.T,
    "part": lambda x: x[:, 1:3, 2],
    "vector": lambda x: x.reshape(24),
    "row": lambda x: x.reshape(1, 24),
    "scalar": lambda x: x.reshape(24)[5],
}


def cube(dtype):
    x = noise((2, 3, 4), dtype)
    x[0, 1, 1:3] = finite_range(x.dtype)
    return x


@pytest.fixture(scope="module")
def saved(data_folder):
    (folder := data_folder / "nd4j").mkdir()
    save_with_nd4j({dtype: cube(dtype) for dtype in DTYPES}, folder)
    return folder


@pytest.mark.parametrize("way", ["bin", "written"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_layout(client, saved, dtype, way):
    for form, view in FORMS.items():
        name, x = f"{dtype}-{form}.{way}", view(cube(dtype))
        assert_same(values_of(client, f"nd4j/{name}"), x)
        body = (saved / name).read_bytes()
        assert client.put("/v1/tensors/saved", content=body).is_success
        assert_same(download(client, "saved"), x)
        assert outputs(client.post("/v1/ops/countNonZero", content=body)) == [np.count_nonzero(x)]
