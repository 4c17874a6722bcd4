"""The IAM policy language: parsing, size, the action catalogue, lint and evaluation."""
