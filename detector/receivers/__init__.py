"""Where alerts go: one module a receiver, behind the protocol in `base`."""
