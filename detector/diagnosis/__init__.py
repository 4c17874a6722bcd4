"""Why a write was refused or a workload denied, and what to do about it."""
