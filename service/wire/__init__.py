"""Bytes to tensors and back: msgpack, JSON, streamed bodies and the Open Inference Protocol. No FastAPI."""
