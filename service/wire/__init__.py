"""Bytes to tensors and back: msgpack, JSON, .npy and the Open Inference Protocol. No FastAPI."""
