"""The model of one API call: its caller, tool, subject, error code and region."""
