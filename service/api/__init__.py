"""HTTP: routes, errors, access, metrics and the OpenAPI document. No arithmetic."""
