"""Where CloudTrail comes from: one module a source, behind the protocol in `base`."""
