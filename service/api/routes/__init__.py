"""The routes, one module for each section of the OpenAPI document."""
