"""Bytes to events: envelopes, exports, caller, tool and error code. No I/O of its own."""
