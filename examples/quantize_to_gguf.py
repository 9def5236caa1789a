"""Write a quantized GGUF copy of a safetensors checkpoint, with the `gguf` package. Tensors keep their names."""

import argparse

import gguf
import ml_dtypes  # noqa: F401 - it teaches NumPy the name bfloat16
import numpy as np
from safetensors import safe_open


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("copy")
    parser.add_argument("--type", default="Q4_0", choices=["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"])
    given = parser.parse_args()
    kind = gguf.GGMLQuantizationType[given.type]
    block, _ = gguf.GGML_QUANT_SIZES[kind]

    writer = gguf.GGUFWriter(given.copy, "llama")
    checkpoint = safe_open(given.checkpoint, "np")
    for name in checkpoint.keys():  # noqa: SIM118 - it is no dict
        values = checkpoint.get_tensor(name).astype(np.float32)
        if values.ndim == 2 and values.shape[1] % block == 0:
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
