"""Who is told: one module a receiver, behind the protocol in `base`."""
