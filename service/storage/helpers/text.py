"""Text, on its way from a library to the parent."""

from typing import Any

import numpy as np

from service.storage.helpers.child import TaskError


def check_fits(nbytes: int, most: int) -> None:
    if nbytes > most:
        raise TaskError(f"Its text needs {nbytes} bytes, and the limit is {most}.")


def packed_text(values: Any, most: int) -> dict[str, Any]:
    """At a fixed width, at which one long text among many would take much room."""
    if values.dtype.kind not in "SU":
        texts = [each.decode() if isinstance(each, bytes) else each for each in values.ravel().tolist()]
        if not all(isinstance(each, str) for each in texts):
            raise TaskError("It holds objects that are not text.")
        check_fits(4 * len(texts) * max(map(len, texts), default=0), most)
        values = np.array(texts, str).reshape(values.shape)
    return {"dtype": values.dtype.str, "shape": values.shape, "data": values.tobytes()}
