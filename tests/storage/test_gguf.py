"""GGUF files that the `gguf` package wrote, against what its own reader and decoders give."""

import pickle
import struct
import tracemalloc

import gguf
import ml_dtypes
import numpy as np
import pytest

from harness.calls import execute, refusal
from service.core import extras
from service.engine.loops.sources import read_all
from service.storage.arrays import sliced
from service.storage.conventions import described, readable
from tests.storage.samples import (
    assert_same,
    assert_unreadable,
    data_in,
    listing_of,
    noise,
    quantized,
    read_file,
    refusal_of,
    save_gguf,
    small_gguf,
    total_of,
    values_of,
)

TYPES = gguf.GGMLQuantizationType
UNDECODED = {"Q8_1", "Q8_K", "Q1_0"}
IN_BLOCKS = [kind.name for kind, (side, _) in gguf.GGML_QUANT_SIZES.items() if side > 1 and kind.name not in UNDECODED]


def random_blocks(shape, kind):
    """The package cannot write every type that it reads, but any bytes are a block."""
    shape = gguf.quant_shape_to_byte_shape(shape, TYPES[kind])
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8), kind


def decoded(blocks, kind):
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks, TYPES[kind])


def assert_slices(folder, name, expected, texts):
    with readable(data_in(folder).open(name), None) as array:
        for text in texts:
            found, wanted = read_all(sliced(array, text)), eval(f"x[{text}]", {"x": expected})
            np.testing.assert_array_equal(found, wanted, text, strict=True)


@pytest.mark.parametrize("kind", IN_BLOCKS)
def test_every_type_of_block(tmp_path, kind):
    save_gguf(tmp_path / "m", {"w": (blocks := random_blocks((2, 3, 768), kind))})
    texts = ["...", "1, ::2, 5:700", "..., 257", "..., ::-7", "..., 3::256", "..., 31::300", "0, 1, 40::512"]
    assert_slices(tmp_path, "m/w", decoded(*blocks), texts)
    with data_in(tmp_path).open("m/w") as array:
        assert described(array) == {"name": "m/w", "dtype": "float32", "shape": [2, 3, 768], "storedDtype": kind}


@pytest.mark.parametrize("shape", [(3, 2**20 + 96), (40_000, 64)])
def test_slices_of_more_than_is_read_at_once(tmp_path, shape):
    save_gguf(tmp_path / "m", {"w": (blocks := random_blocks(shape, "Q8_0"))})
    steps = (f"::2, 7::{step}" for step in (3, 32, 33, 64, 1000, 1024, 5001, 70_001))
    assert_slices(tmp_path, "m/w", decoded(*blocks), ["...", ":, 33", "1:, 31:-1", *steps])


@pytest.mark.parametrize("alignment", [8, 32, 4096])
@pytest.mark.parametrize("version", [2, 3])
def test_plain_types_are_as_they_are(tmp_path, version, alignment):
    tensors = {code: noise((3, 5), code) for code in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    tensors |= {"a/b": noise((1, 2, 3, 4)), "empty": noise((0, 3)), "größe": noise(1)}
    half = noise((2, 3), ml_dtypes.bfloat16)
    stored = tensors | {"bf16": (half.view("u1"), "BF16")}
    save_gguf(path := tmp_path / "m", stored, lambda writer: writer.add_custom_alignment(alignment))
    path.write_bytes(b"GGUF" + bytes([version]) + path.read_bytes()[5:])
    assert listing_of(data_in(tmp_path)) == (sorted(f"m/{name}" for name in stored), {})
    for name, values in (tensors | {"bf16": half}).items():
        assert_same(read_file(data_in(tmp_path), f"m/{name}"), values)


def test_a_type_that_cannot_be_read_is_listed_and_the_rest_work(tmp_path):
    save_gguf(path := tmp_path / "m", {"k": random_blocks((256,), "Q8_K"), "new": noise(7), "w": noise(3)})
    path.write_bytes(path.read_bytes().replace(struct.pack("<IQI", 1, 7, 0), struct.pack("<IQI", 1, 7, 999)))
    names, faults = listing_of(data_in(tmp_path))
    assert names == ["m/w"]
    assert "Its type is Q8_K" in faults["m/k"]
    assert "Its type is number 999" in faults["m/new"]


def test_big_endian_is_refused(tmp_path):
    save_gguf(tmp_path / "m", {"w": noise(3)}, endianess=gguf.GGUFEndian.BIG)
    assert "gguf-convert-endian" in refusal_of(data_in(tmp_path), "m/w").detail


def test_the_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "m").write_bytes(small_gguf())
    monkeypatch.setattr(extras, "is_installed", lambda extra: extra != "gguf")
    assert "pip install 'gguf>=" in refusal_of(data_in(tmp_path), "m/q").detail


def test_ops_read_only_the_blocks_that_they_need_and_the_header_once(watched):
    blocks = quantized(noise((16, 2**15)) - 0.5, "Q4_0")
    words = [f"token{number}" for number in range(150_000)]
    save_gguf(watched.data / "big.gguf", {"w": blocks}, lambda writer: writer.add_token_list(words))
    expected = decoded(*blocks)
    assert_same(execute(watched.client, "max", {"file": "big.gguf/w"}, dimensions=[0]), expected.max(0))
    assert_same(execute(watched.client, "transpose", {"file": "big.gguf/w"}), expected.T)
    assert_same(execute(watched.client, "reshape", {"file": "big.gguf/w"}, newShape=[-1, 8]), expected.reshape(-1, 8))
    for text, count in {"3, 30:70": 3, ":, 5": 16, "2, ::5001": 7}.items():
        with watched.reads() as reads:
            assert_same(values_of(watched.client, "big.gguf/w", slice=text), eval(f"x[{text}]", {"x": expected}))
        assert sum(each.nbytes for each in reads) == 2048 + 18 * count


def test_a_column_takes_little_memory(tmp_path):
    save_gguf(tmp_path / "m", {"w": random_blocks((50_000, 256), "Q6_K")})  # 10 MB
    with data_in(tmp_path).open("m/w") as array:
        tracemalloc.start()
        read_all(sliced(array, ":, 9"))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 3 * 2**20


def test_many_files_and_a_copy_for_a_worker(tmp_path):
    steps = [quantized(noise((2, 64), seed=seed), "Q5_1") for seed in range(3)]
    for number, blocks in enumerate(steps):
        save_gguf(tmp_path / f"step{number}.gguf", {"w": blocks})
    expected = np.stack([decoded(*blocks) for blocks in steps])
    for name, values in {"step1.gguf/w": expected[1], "step*.gguf/w": expected.reshape(-1, 64)}.items():
        with readable(data_in(tmp_path).open(name), None) as array:
            assert_same(read_all(pickle.loads(pickle.dumps(array))), values)


SPLIT = {f"w{number}": noise(3 + number, seed=number) for number in range(5)}
FIRST, SECOND, THIRD = (f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3))


@pytest.mark.parametrize("alignment", [8, 32, 256])
def test_the_first_part_stands_for_a_split_model(tmp_path, alignment):
    save_gguf(tmp_path / "m.gguf", SPLIT, lambda writer: writer.add_custom_alignment(alignment), split_max_tensors=2)
    data = data_in(tmp_path)
    assert listing_of(data) == ([f"{FIRST}/{name}" for name in SPLIT], {})
    for name, values in SPLIT.items():
        assert_same(read_file(data, f"{FIRST}/{name}"), values)
    for name in SECOND, f"{SECOND}/w2":
        assert FIRST in refusal_of(data, name).detail


@pytest.mark.parametrize(
    ("spoil", "reported", "cause"),
    [
        (lambda folder: (folder / THIRD).unlink(), FIRST, THIRD),
        (lambda folder: (folder / FIRST).unlink(), SECOND, FIRST),
        (lambda folder: (folder / FIRST).rename(folder / "m.gguf"), "m.gguf", "must end in -00001-of-00003"),
        (lambda folder: (folder / THIRD).write_bytes((folder / SECOND).read_bytes()), FIRST, "not part 3"),
    ],
)
def test_a_split_model_is_never_read_in_part(tmp_path, spoil, reported, cause):
    save_gguf(tmp_path / "m.gguf", SPLIT, split_max_tensors=2)
    spoil(tmp_path)
    names, faults = listing_of(data_in(tmp_path))
    assert not names
    assert cause in faults[reported]


def text(value):
    return struct.pack("<Q", len(value)) + value


def key(name, kind, value):
    return text(name) + struct.pack("<I", kind) + value


def tensor(name, shape, kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def made_of(keys=(), tensors=(), counts=None):
    counts = counts or (len(tensors), len(keys))
    return b"GGUF" + struct.pack("<IQQ", 3, *counts) + b"".join([*keys, *tensors]) + bytes(256)


VAST = 2**63
DAMAGED = {
    "version 1": (b"GGUF\1\0\0\0" + bytes(99), "version 1"),
    "no signature": (bytes(99), "does not start"),
    "many tensors": (made_of(counts=(VAST, 0)), "claims over"),
    "many keys": (made_of(counts=(0, VAST)), "claims over"),
    "a long key": (made_of([struct.pack("<Q", VAST)]), "cut short"),
    "a long string": (made_of([key(b"k", 8, struct.pack("<Q", VAST))]), "cut short"),
    "many strings": (made_of([key(b"k", 9, struct.pack("<IQ", 8, VAST))]), "cut short"),
    "many numbers": (made_of([key(b"k", 9, struct.pack("<IQ", 6, VAST))]), "cut short"),
    "many arrays": (made_of([key(b"k", 9, struct.pack("<IQ", 9, VAST))]), "claims over"),
    "deep arrays": (made_of([key(b"k", 9, struct.pack("<IQ", 9, 1) * 5000)]), "deep"),
    "an unknown value": (made_of([key(b"k", 77, b"")]), "type number 77"),
    "no alignment": (made_of([key(b"general.alignment", 4, bytes(4))]), "power of two"),
    "text for an alignment": (made_of([key(b"general.alignment", 8, text(b"8"))]), "not an integer"),
    "a part too many": (made_of([key(b"split.no", 2, b"\5\0")]), "part 6 of 1"),
    "a long name": (made_of(tensors=[struct.pack("<Q", VAST)]), "name has"),
    "many axes": (made_of(tensors=[text(b"w") + b"\xff" * 4]), "axes"),
    "a vast shape": (made_of(tensors=[tensor(b"w", [VAST, VAST, 0], 8)]), "overflows"),
    "a large shape": (made_of(tensors=[tensor(b"w", [2**20, 2**20], 8)]), "cut short"),
    "half a block": (made_of(tensors=[tensor(b"w", [16, 2], 8)]), "blocks of 32"),
    "a far offset": (made_of(tensors=[tensor(b"w", [1], offset=VAST)]), "cut short"),
    "an odd offset": (made_of(tensors=[tensor(b"w", [1], offset=4)]), "multiple of 32"),
    "overlap": (made_of(tensors=[tensor(b"w", [9]), tensor(b"x", [1], offset=32)]), "overlap"),
    "one name twice": (made_of(tensors=[tensor(b"w", [1]), tensor(b"w", [1], offset=32)]), "one name"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_named(watched, damage):
    content, cause = DAMAGED[damage]
    (path := watched.data / f"damaged-{list(DAMAGED).index(damage)}.gguf").write_bytes(content)
    assert cause in assert_unreadable(watched.client, f"{path.name}/w")
    path.unlink()


def test_a_header_stays_within_the_limits(watched):
    (path := watched.data / "vast.gguf").write_bytes(made_of(counts=(2**17, 0)))
    refusal(total_of(watched.client, "vast.gguf/w"), 413, "exceeds_memory")
    with path.open("wb") as file:
        file.write(made_of([key(b"k", 8, struct.pack("<Q", 2**27))]))
        file.truncate(2**28)
    assert "longer than the limit" in assert_unreadable(watched.client, "vast.gguf/w")
    path.unlink()
