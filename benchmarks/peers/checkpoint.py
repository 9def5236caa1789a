"""A new checkpoint as one would write it in NumPy: python checkpoint.py OUTPUT FILE [OTHER].

Two files are averaged where they share names, and one is converted to bfloat16.
"""

import sys

import ml_dtypes
from safetensors import safe_open
from safetensors.numpy import save_file

output, *paths = sys.argv[1:]
first, *others = (safe_open(path, "np") for path in paths)
tensors = {}
shared = {name for other in others for name in other.keys()}  # noqa: SIM118
for name in first.keys():  # noqa: SIM118 - it is no dict
    x = first.get_tensor(name)
    if not others:
        x = x.astype(ml_dtypes.bfloat16)
    elif name in shared:
        x = (x + others[0].get_tensor(name)) / 2
    tensors[name] = x
save_file(tensors, output, first.metadata())
