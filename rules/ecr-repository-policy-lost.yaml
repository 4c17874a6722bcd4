id: ecr-repository-policy-lost
severity: critical
title: "{subject} lost its repository policy"
description: >
  A repository's policy was deleted, and ECR refused the one that should have replaced it.
runbook: >
  Other accounts and services cannot pull its images now. Put the last good document back, then
  mend the policy at its source.

shape: replace
grants: [repository-policy]

item_name: repository policy
headline: {open: lost its repository policy, ended: was without its repository policy}
restore:
  after: [ecr:DeleteRepositoryPolicy, ecr:SetRepositoryPolicy]
  call: ecr:SetRepositoryPolicy
  parameters: {repositoryName: "{name}", policyText: "{document}"}
  note: Put back the repository policy.

tests:
  - name: deleted, and the new one is refused
    fires: true
    request: &repository {repositoryName: team/api}
    events:
      - &delete {action: ecr:DeleteRepositoryPolicy}
      - &set
        action: ecr:SetRepositoryPolicy
        request: {policyText: '{"Statement": []}'}
        error: InvalidParameterException
    expect: {subject: repository/team/api, missing: [team/api], status: open}
  - name: a refused edit leaves the old policy in place
    fires: false
    request: *repository
    events: [*set]
  - name: a teardown, and a put that finds no repository
    fires: false
    request: *repository
    events:
      - *delete
      - {action: ecr:DeleteRepository}
      - <<: *set
        error: RepositoryNotFoundException
        message: The repository with name 'team/api' does not exist in the registry
