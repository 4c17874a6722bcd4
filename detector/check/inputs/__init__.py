"""Faults in policies, Terraform plans and Crossplane manifests, before they are applied."""
