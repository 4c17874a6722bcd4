id: lambda-permission-lost
severity: critical
title: "{subject} lost permission {missing}"
description: >
  A statement was removed from a function's policy, and Lambda refused its replacement.
runbook: >
  What it admitted cannot invoke the function now. Add it again, then mend the change at its source.

shape: replace
subject_type: function
subject:
  - {field: requestParameters.functionName, pattern: '(?:.*function:)?([^:]+)'}
  - {field: error_message, pattern: 'on resource: \S+:function:([\w-]+)'}
item: requestParameters.statementId
remove: lambda:RemovePermission
apply: lambda:AddPermission
create: lambda:CreateFunction
destroy: {action: lambda:DeleteFunction, requestParameters.qualifier|exists: false}
ignore:
  - error_code: ResourceNotFound
  - {error_code: ResourceConflict, error_message|contains: already exists}
same_caller_within: 2m

item_name: permission
headline: {open: "lost {items}", ended: "was without {items}"}
restore:
  after: lambda:RemovePermission
  call: lambda:AddPermission
  parameters:
    FunctionName: "{requestParameters.functionName}"
    StatementId: "{item}"
    Action: "{requestParameters.action}"
    Principal: "{requestParameters.principal}"
    Qualifier: "{requestParameters.qualifier?}"
    SourceArn: "{requestParameters.sourceArn?}"
    SourceAccount: "{requestParameters.sourceAccount?}"
    PrincipalOrgID: "{requestParameters.principalOrgID?}"
    EventSourceToken: "{requestParameters.eventSourceToken?}"
    FunctionUrlAuthType: "{requestParameters.functionUrlAuthType?}"
    InvokedViaFunctionUrl: "{requestParameters.invokedViaFunctionUrl?}"
  read:
    call: lambda:GetPolicy
    parameters:
      FunctionName: "{requestParameters.functionName}"
      Qualifier: "{requestParameters.qualifier?}"
    path: Policy

tests:
  - name: removed by ARN, and refused by name
    fires: true
    events:
      - &remove
        action: lambda:RemovePermission
        request: {functionName: "arn:aws:lambda:us-east-1:111122223333:function:resize", statementId: s3}
      - &add
        action: lambda:AddPermission
        request: {functionName: resize, statementId: s3}
        error: InvalidParameterValue
    expect: {subject: function/resize, missing: [s3]}
  - name: a healthy replacement
    fires: false
    events: [*remove, {<<: *add, error: null}]
