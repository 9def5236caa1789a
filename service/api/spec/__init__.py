"""What the API says about itself: the OpenAPI document and the catalogue of ops."""
