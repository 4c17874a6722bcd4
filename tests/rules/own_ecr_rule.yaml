id: ecr-repository-policy-lost
severity: critical
title: "{subject} has lost its repository policy"
description: A repository's policy was deleted, and ECR refused the one that should replace it.
runbook: Other accounts cannot pull images now. Put the policy back, then mend it at its source.

shape: replace
subject_type: repository
subject:
  - field: requestParameters.repositoryName
  # A denied call may have no request, but its message names the repository.
  - {field: error_message, pattern: 'on resource: \S+:repository/(\S+)'}
remove: ecr:DeleteRepositoryPolicy
apply: ecr:SetRepositoryPolicy
create: ecr:CreateRepository
destroy: ecr:DeleteRepository
ignore: {error_code: RepositoryNotFound}

item_name: repository policy
document: requestParameters.policyText
restore:
  call: ecr:SetRepositoryPolicy
  parameters: {repositoryName: "{name}", policyText: "{document}"}

tests:
  - name: a delete, and a refused set
    fires: true
    request: &repository {repositoryName: team/api}
    events:
      - {action: ecr:DeleteRepositoryPolicy}
      - {action: ecr:SetRepositoryPolicy, error: InvalidParameterException}
    expect: {subject: repository/team/api, status: open}
  - name: a healthy replacement
    fires: false
    request: *repository
    events:
      - {action: ecr:DeleteRepositoryPolicy}
      - {action: ecr:SetRepositoryPolicy}
