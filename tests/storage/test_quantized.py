"""8-bit weights beside their scales, named and shaped as the programs that write checkpoints have them."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness.calls import outputs, post, refusal
from service.core.errors import Refusal
from service.engine.loops.sources import read_all
from service.storage.arrays import sliced
from service.storage.conventions import described, readable
from service.storage.data import Data
from service.storage.stores.roots import local_root
from tests.storage.samples import assert_same, noise

FP8 = ml_dtypes.float8_e4m3fn
SLICES = {
    "...": np.s_[...],
    "1:, ::-3": np.s_[1:, ::-3],
    "-1, 1:": np.s_[-1, 1:],
    "::128, ::130": np.s_[::128, ::130],
    "..., 3": np.s_[..., 3],
}


def read(folder, name, decode=None, slicing=None):
    with readable(Data(local_root(folder)).open(name), decode) as array:
        return read_all(sliced(array, slicing))


def spread(scale, block, shape):
    grid = scale.astype("f4").reshape([-(-size // side) for size, side in zip(shape, block, strict=True)])
    return np.kron(grid, np.ones(block, "f4"))[tuple(map(slice, shape))]


@pytest.mark.parametrize(
    ("key", "shape", "counts", "block"),
    [
        ("l.weight_scale", (6, 4), (), (6, 4)),
        ("l.weight_scale", (6, 4), (1,), (6, 4)),
        ("l.weight_scale", (6, 4), (1, 1, 1), (6, 4)),
        ("l.weight_scale", (6, 4), (6, 1), (1, 4)),
        ("l.weight_scale", (6, 6), (6,), (1, 6)),
        ("l.weight_scale", (6, 4), (1, 4), (6, 1)),
        ("l.weight_scale", (6, 256), (6, 2), (1, 128)),
        ("l.weight_scale", (3, 6, 4), (3,), (1, 6, 4)),
        ("l.weight_scale", (3, 6, 4), (3, 1, 4), (1, 6, 1)),
        ("l.weight_scale_inv", (4, 6), (2, 2), (2, 3)),
        ("l.weight_scale_inv", (576, 256), (5, 2), (128, 128)),
        ("l.weight_scale_inv", (192, 256), (2, 2), (128, 128)),
        ("l.weight_scale_inv", (64, 256), (1, 2), (128, 128)),
        ("l.weight_scale_inv", (256, 64), (2, 1), (128, 128)),
        ("l.weight_scale_inv", (2, 256, 384), (2, 2, 3), (1, 128, 128)),
        ("l.scale", (256, 256), (2, 2), (128, 128)),
        ("l.scale_weight", (6, 4), (), (6, 4)),
    ],
)
def test_a_weight_is_multiplied_by_its_scale(tmp_path, key, shape, counts, block):
    codes, scale = noise(shape, FP8), noise(counts, ml_dtypes.bfloat16, seed=1)
    save_file({"l.weight": codes, key: scale}, tmp_path / "m")
    expected = codes.astype("f4") * spread(scale, block, shape)
    for text, index in SLICES.items():
        assert_same(read(tmp_path, "m/l.weight", slicing=text), expected[index])
    assert_same(read(tmp_path, "m/l.weight", decode=False), codes.astype("f4"))


def test_scales_that_are_exponents(tmp_path):
    codes, exponents = noise((2, 64), FP8), np.uint8([[127, 126], [120, 130]])
    save_file({"w": codes, "w_scale": exponents}, tmp_path / "m")
    assert_same(read(tmp_path, "m/w"), codes.astype("f4") * spread(np.exp2(exponents - 127.0), (1, 32), codes.shape))


def test_int8_with_a_zero_point(tmp_path):
    codes = np.int8([[127, -128], [3, 5]])
    tensors = {"w": codes, "w_scale": np.float16([[0.5], [2]]), "w_zero_point": np.int8([[-1], [4]]), "plain": codes}
    save_file(tensors, tmp_path / "m")
    assert_same(read(tmp_path, "m/w"), np.float32([[64, -63.5], [-2, 2]]))
    assert_same(read(tmp_path, "m/w", decode=False), codes)
    assert_same(read(tmp_path, "m/plain"), codes)
    with readable(Data(local_root(tmp_path)).open("m/w"), None) as array:  # as a Dask worker gets it
        assert_same(read_all(pickle.loads(pickle.dumps(array))), read_all(array))
    with Data(local_root(tmp_path)).open("m/w") as array:
        assert [described(array)[key] for key in ("dtype", "storedDtype")] == ["float32", "int8"]


ONE = np.float32([2])


@pytest.mark.parametrize(
    ("dtype", "shape", "others"),
    [
        (FP8, (6, 4), {"l.weight_scale": ONE, "l.weight_scale_inv": ONE}),
        (FP8, (6, 4), {"l.weight_scale": ONE, "l.weight_scale_2": ONE}),
        (FP8, (6, 4), {"l.weight_scale": ONE, "l.weight_zero_point": noise(6)}),
        (FP8, (6, 4), {"l.weight_scale": noise(3)}),
        (FP8, (6, 4), {"l.weight_scale": noise((3, 1))}),
        (FP8, (6, 4), {"l.weight_scale": noise((4, 3))}),
        (FP8, (6, 4), {"l.weight_scale": np.int32([2])}),
        (FP8, (6, 4), {"l.scale": noise(6)}),
        (FP8, (192, 192), {"l.weight_scale_inv": noise((2, 2))}),
        (FP8, (128, 128), {"l.weight_scale": noise((128, 4), "u1"), "l.comfy_quant": noise(9, "u1")}),
        ("i1", (2, 32), {"l.weight_scale": noise((2, 2), "u1")}),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, dtype, shape, others):
    save_file({"l.weight": (codes := noise(shape, dtype)), **others}, tmp_path / "m")
    for decode in None, True:
        with pytest.raises(Refusal, match="decode to false"):
            read(tmp_path, "m/l.weight", decode)
    np.testing.assert_array_equal(read(tmp_path, "m/l.weight", decode=False), codes.astype("f4"))


def test_a_scale_in_another_shard(tmp_path):
    first, second, index = "m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors", "m.safetensors.index.json"
    codes = np.array([448, -224], FP8)
    shards = {first: {"a.weight": codes, "a.weight_scale": ONE, "b.weight": codes}, second: {"b.weight_scale": ONE}}
    for name, tensors in shards.items():
        save_file(tensors, tmp_path / name)
    with pytest.raises(Refusal, match="no index"):
        read(tmp_path, f"{first}/b.weight")
    (tmp_path / index).write_text(json.dumps({"weight_map": {key: name for name in shards for key in shards[name]}}))
    for name in index, first:
        assert_same(read(tmp_path, f"{name}/b.weight"), np.float32([896, -448]))
    (tmp_path / second).unlink()
    with pytest.raises(Refusal, match="shard"):
        read(tmp_path, f"{index}/b.weight")
    assert_same(read(tmp_path, f"{index}/b.weight", decode=False), np.float32([448, -224]))


def test_a_request_that_reads_the_scale_too_has_to_set_decode(watched):
    save_file({"w": np.array([4], FP8), "w_scale": ONE, "other": ONE}, watched.data / "twice")
    weight, scale = {"file": "twice/w", "slice": ":1"}, {"file": "twice/w_scale"}
    bodies = {
        "/v1/execute": {"op": "multiply", "inputs": [scale, weight]},
        "/v1/gradient": {"op": "neg", "inputs": [weight], "outputGradient": scale},
        "/v1/graph": {"inputs": {"w": weight, "s": scale}, "steps": [{"name": "y", "expression": "w * s"}]},
    }
    for route, body in bodies.items():
        assert "decode" in refusal(post(watched.client, body, route), 422, "invalid_field")["detail"]
    for inputs, product in [
        ([weight | {"decode": False}, scale], 8),
        ([weight | {"decode": True}, scale], 16),
        ([weight, {"file": "twice/other"}], 16),
    ]:
        assert outputs(post(watched.client, {"op": "multiply", "inputs": inputs})) == [product]
