"""The IAM policy language: parsing, size, the action catalogue and lint."""
