- id: detector-check
  name: detector check
  description: Finds what AWS would refuse in policies, manifests and CloudFormation templates.
  entry: detector check --skip-unrelated
  language: python
  types_or: [json, yaml]
