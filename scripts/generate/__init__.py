"""What derives from the code: the OpenAPI document, the ops' pages and the tables in the docs."""
