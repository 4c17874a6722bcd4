"""`detector drill`: loses a policy on purpose, and follows it to the receivers and back."""
