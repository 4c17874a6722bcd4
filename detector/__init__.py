"""Finds lost IAM policies in CloudTrail. The modules are private; the command is the interface."""
