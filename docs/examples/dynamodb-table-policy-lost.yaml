id: dynamodb-table-policy-lost
severity: critical
title: "{subject} has lost its resource policy"
description: A table's policy was deleted, and DynamoDB refused the one that should replace it.
runbook: Other accounts cannot use the table now. Put the policy back, then mend it at its source.

shape: replace
subject_type: table
subject:
  - field: requestParameters.tableName
  - {field: requestParameters.resourceArn, pattern: ':table/([^/]+)$'}
  # A denied call may have no request, but its message names the table.
  - {field: error_message, pattern: 'on resource: \S+:table/([\w.-]+)(?:\s|$)'}
remove: dynamodb:DeleteResourcePolicy
apply: dynamodb:PutResourcePolicy
create: dynamodb:CreateTable
destroy: dynamodb:DeleteTable
ignore: {error_code: ResourceNotFound}

item_name: resource policy
document: requestParameters.policy
restore:
  call: dynamodb:PutResourcePolicy
  parameters:
    ResourceArn: arn:{partition}:dynamodb:{region}:{account}:table/{name}
    Policy: "{document}"

tests:
  - name: a delete, and a refused put
    fires: true
    request: &table {resourceArn: "arn:aws:dynamodb:us-east-1:111122223333:table/orders"}
    events:
      - {action: dynamodb:DeleteResourcePolicy}
      - {action: dynamodb:PutResourcePolicy, error: ValidationException}
    expect: {subject: table/orders, status: open}
  - name: a healthy replacement
    fires: false
    request: *table
    events:
      - {action: dynamodb:DeleteResourcePolicy}
      - {action: dynamodb:PutResourcePolicy}
