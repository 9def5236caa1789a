"""All that knows uvicorn.

connection.py, last_call.py and supervisor.py extend its classes, so it is held to one minor version. After raising
that, read its changes to those classes and to `on_headers_complete`, which `_give_to_the_app` stands in for. Then
run test_connections.py and test_lifecycle.py in tests/api/, with --whole-sweeps.
"""
