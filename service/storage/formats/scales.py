"""Finding the scale of an 8-bit weight in a checkpoint. Only names and shapes say what belongs together."""

import math
from collections.abc import Callable, Container

import ml_dtypes
import numpy as np

from service.core.dtypes import Shape, is_float
from service.core.errors import Refusal, show
from service.storage.arrays import Quantization, StoredArray, widened
from service.storage.decoding import HOW_TO_READ_AS_STORED
from service.storage.stores.store import unreadable

# The end of a weight's name, and what stands in its place in the name of the scale. All of them are multiplied by.
_SCALE_ENDINGS = (
    ("", "_scale"),  # compressed-tensors, FBGEMM, ModelOpt, Quark, ComfyUI
    ("", "_scale_inv"),  # DeepSeek, Qwen, transformers
    (".weight", ".scale_weight"),  # ComfyUI's "scaled" files
    (".weight", ".qscale_weight"),  # Mistral
    (".weight", ".scale"),  # DeepSeek's own inference code
    ("._data", "._scale"),  # Quanto
)
_FURTHER_STEPS = ("_scale_2", "_global_scale", "_g_idx", "_offset")  # with one of these, the scale is not enough
_USUAL_SIDES = (16, 32, 64, 128, 256, 512)
_EXPONENTS = np.dtype(ml_dtypes.float8_e8m0fnu)


def scale_keys(key: str) -> list[str]:
    return [key.removesuffix(own) + other for own, other in _SCALE_ENDINGS if key.endswith(own)]


def cannot_scale(weight: StoredArray, fault: str) -> Refusal:
    return unreadable(weight.name, f"{fault}. {HOW_TO_READ_AS_STORED}")


def quantization_of(
    weight: StoredArray, key: str, keys: Container[str], open_tensor: Callable[[str], StoredArray], *, is_comfy: bool
) -> Quantization | None:
    """None if it has no scale. What could be read in more than one way is refused."""
    if not (found := [each for each in scale_keys(key) if each in keys]):
        return None
    scale_key, *others = found + [key + ending for ending in _FURTHER_STEPS if key + ending in keys]
    if others:
        raise cannot_scale(weight, f"It has both {show(scale_key)} and {show(others[0])}, which we cannot combine")

    scale = open_tensor(scale_key)
    if scale.spec.dtype == np.uint8:  # as MXFP8 checkpoints keep their powers of two
        scale = widened(scale, _EXPONENTS)
    # Beside exponents, an int8 is two 4-bit floats. ComfyUI keeps exponents in the order that a GPU wants.
    is_rearranged = scale.stored_dtype == _EXPONENTS.name and (is_comfy or not is_float(weight.spec.dtype))
    if is_rearranged or not is_float(scale.spec.dtype):
        raise cannot_scale(weight, f"With {show(scale_key)}, it is packed in a way that we cannot undo")

    block = _block(weight.spec.shape, scale.spec.shape)
    is_name_in_doubt = scale_key.endswith(".scale") and len(scale.spec.shape) < 2  # norms and gates have one too
    if block is None or is_name_in_doubt:
        shapes = f"{list(weight.spec.shape)} and {list(scale.spec.shape)}"
        raise cannot_scale(weight, f"The shapes {shapes} do not settle how {show(scale_key)} applies to it")

    if (zero_key := f"{key}_zero_point") not in keys:
        return Quantization(scale, None, block, (scale_key,))
    zero_point = open_tensor(zero_key)
    if _block(weight.spec.shape, zero_point.spec.shape) != block:
        raise cannot_scale(weight, f"{show(zero_key)} does not have the shape of its scale")
    return Quantization(scale, zero_point, block, (scale_key, zero_key))


def _block(shape: Shape, counts: Shape) -> Shape | None:
    """The shape of the elements that share a scale, if there are `counts` scales.

    For [576, 256] it is [576, 256] with one scale, [1, 256] with [576] or [576, 1], and [128, 128] with [5, 2].
    """
    if math.prod(counts) == 1 or 0 in shape:
        return shape
    if counts == shape[: len(counts)]:
        return (1,) * len(counts) + shape[len(counts) :]
    if len(counts) != len(shape) or len(shape) < 2 or 0 in counts:
        return None
    sides = list(map(_sides, shape, counts))
    square = {side for side in sides[-2] | sides[-1] if all(-(-shape[at] // side) == counts[at] for at in (-2, -1))}
    if len(square) == 1 and min(square) in _USUAL_SIDES:
        sides[-2:] = square, square
    if any(len(each) != 1 for each in sides):
        return None
    block = tuple(min(*each, size) for each, size in zip(sides, shape, strict=True))
    # A few scales for bands of long rows are those of fused layers, whose sizes the file does not give.
    is_banded = 1 < block[-2] < shape[-2] and counts[-1] == 1 and shape[-1] > block[-2]
    return None if is_banded else block


def _sides(size: int, count: int) -> set[int]:
    """The lengths of block that cut an axis into so many. The last block may be short only if they are usual ones."""
    if count == 1:
        return {size}
    even = {size // count} if size % count == 0 else set()
    return even | {side for side in _USUAL_SIDES if -(-size // side) == count}
