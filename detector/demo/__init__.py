"""`detector demo`: the real service, fed a made-up story."""
