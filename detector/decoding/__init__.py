"""Bytes to calls: envelopes, streaming JSON, the prefilter, and exported tables."""
