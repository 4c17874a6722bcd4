"""Why a policy was refused, and how to get the old one back. No I/O."""
