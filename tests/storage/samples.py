import msgpack
import numpy as np
import zarr

from tests.calls import MSGPACK, array, npy


def noise(shape, dtype="float32", seed=0):
    values = np.random.default_rng(seed).random(shape)
    return np.asarray(values * 100 if dtype != "bool" else values > 0.5).astype(dtype)


def save_zarr(path, values, **options):
    zarr.create_array(path, shape=values.shape, dtype=values.dtype, **options)[...] = values


def upload(client, name, values):
    return client.put(f"/v1/tensors/{name}", content=npy(values))


def download(client, name, **query):
    reply = client.get(f"/v1/tensors/{name}/data", params=query, headers={"accept": MSGPACK})
    assert reply.status_code == 200, reply.text
    return array(msgpack.unpackb(reply.content))


def assert_same(found, expected):
    expected = np.asarray(expected)
    expected = expected.astype(expected.dtype.name)  # in this machine's byte order
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def pages(client, kind, **query):
    """The names in a listing, page by page."""
    page = client.get(f"/v1/{kind}", params=query).json()
    rest = pages(client, kind, **query | {"after": page["next"]}) if "next" in page else []
    return [[entry["name"] for entry in page[kind]], *rest]
