- id: detector-check
  name: detector check
  description: Finds what AWS would refuse in IAM policies and Crossplane manifests.
  entry: detector check --skip-unrelated
  language: python
  types_or: [json, yaml]
