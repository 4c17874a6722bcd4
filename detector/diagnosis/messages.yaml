# The messages that AWS and its tools give, and what each means. `Message` in catalogue.py
# describes the keys. Of two that match at the same place, the first one here wins.

# The policy language, mostly in IAM's words

- says: Syntax errors in policy
  example: Syntax errors in policy.
  read: malformed:malformed
- says: policy failed legacy parsing
  example: The policy failed legacy parsing
  read: malformed:legacy_parsing
- says: >-
    (?:policy|policies|content|policy_document)"? contains (?:an )?invalid JSON|Policies must be
    valid JSON|JSON strings must not have leading spaces
  example: This policy contains invalid Json
  read: malformed:not_json
- says: Missing required field (?P<element>Principal|Resource|Action|Effect|Statement)
  example: Missing required field Principal
  read: malformed:missing_element
- says: statement (?:must contain|with no) (?P<element>Principal|Resource|Action|Effect|Statement)
  example: Policy statement must contain resources.
  read: malformed:missing_element
- says: >-
    Invalid principal in policy: [\w.]{1,80}: The passed in policy has a statement with no
    (?P<element>Principal)
  example: >-
    Invalid principal in policy: com.amazon.balsa.error.InvalidPolicyException: The passed in
    policy has a statement with no principals!
  read: malformed:missing_element
- says: Could not parse the policy:? Statement is empty|Policy has no statements
  example: "Could not parse the policy: Statement is empty!"
  cause: policy-missing-element
  about: ^Statement\b
  detail: The policy has no statement.
  fix: Add a statement, or leave the whole policy out while it has none.
- says: >-
    Invalid principal in policy(?:: "(?P<type>\w{1,20})" : "(?P<name>[^"\\]{1,300}))?
  example: 'Invalid principal in policy: "AWS":"arn:aws:iam::111122223333:role/new"'
  read: malformed:invalid_principal
- says: one or more invalid principals|contained an invalid principal
  example: Policy contains a statement with one or more invalid principals.
  read: malformed:invalid_principal
- says: Federated principals must be valid domain names
  example: Federated principals must be valid domain names or SAML metadata ARNs
  cause: invalid-principal
  about: Federated
  detail: A Federated principal is neither a provider's ARN nor a domain name. It may be empty.
  fix: Give the ARN of the OIDC or SAML provider, or a domain such as accounts.google.com.
- says: Has prohibited field (?P<element>NotResource|Resource)
  example: Has prohibited field Resource
  kind: trust
  cause: policy-prohibited-element
  about: Resource
  detail: A trust policy cannot have {element}. A permissions policy may have been passed in its place.
  fix: &trust_policy >-
    A trust policy has only Principal and sts: actions. Put permissions in a policy of their own.
- says: Has prohibited field NotPrincipal
  example: Has prohibited field NotPrincipal
  kind: trust
  cause: policy-prohibited-element
  about: NotPrincipal
  detail: IAM takes NotPrincipal in neither a trust policy nor a permissions policy.
  fix: Use Principal in a trust policy, and make exceptions with a condition on aws:PrincipalArn.
- says: Has prohibited field Principal|should not specify a principal
  example: Policy document should not specify a principal.
  kind: identity
  cause: policy-prohibited-element
  about: Principal
  detail: A permissions policy cannot have Principal. A trust policy may have been passed in its place.
  fix: >-
    If this is a trust or resource policy, set it as that and keep its principals. A permissions
    policy applies to whoever holds it, so there, remove the element.
- says: Has prohibited field (?P<element>\w{1,40})
  example: Has prohibited field Id
  cause: policy-prohibited-element
  about: \b{element}\b
  detail: This kind of policy cannot have {element}.
  fix: Remove {element}.
- says: Unknown field (?P<element>\w{1,40})
  near: MalformedPolicy
  example: "MalformedPolicy: Unknown field Resources"
  cause: policy-syntax
  about: \b{element}\b
  detail: "{element} is not an element of the policy language, or stands at the wrong level."
  fix: Check its spelling, its case and its indentation.
- says: Invalid effect
  near: MalformedPolicy
  example: "MalformedPolicy: Invalid effect: allow"
  cause: policy-syntax
  about: Effect
  detail: An Effect is not exactly "Allow" or "Deny".
  fix: Write one of those, in that case.
- says: >-
    Statement IDs \(SID\) in a single policy must be unique|Statement IDs in the policy are not
    unique|Every policy statement must have a unique ID
  example: "Invalid parameter: Every policy statement must have a unique ID"
  cause: policy-invalid-sid
  about: unique
  detail: Two statements have the same Sid, and each must be unique.
  fix: Rename the repeated ones. In a topic policy, give a Sid to each statement that has none.
- says: Statement IDs \(SID\) must be alpha-?numeric
  example: Statement IDs (SID) must be alpha-numeric.
  kind: identity
  cause: policy-invalid-sid
  about: letters
  detail: A Sid has more than letters and digits.
  fix: Remove spaces, hyphens and underscores from it.
- says: Actions?/Conditions? can contain only one colon
  example: Actions/Condition can contain only one colon.
  cause: policy-invalid-action
  about: colon
  detail: An action, or a condition key, has more than one colon.
  fix: Write each as service:Action, one to a string.
- says: Conditions? can contain only one colon
  example: Condition can contain only one colon.
  cause: policy-syntax
  about: colon
  detail: A condition key has more than one colon, usually from https:// before an OIDC issuer.
  fix: "Drop https:// from the issuer: the key is like ISSUER_HOST/PATH:sub."
- says: Actions?/Conditions? must be prefaced by a vendor
  example: Actions/Conditions must be prefaced by a vendor, e.g., iam, sdb, ec2, etc.
  cause: policy-invalid-action
  about: no service prefix
  detail: An action, or a condition key, has no service prefix.
  fix: Write each as service:Action, as in s3:GetObject.
- says: Conditions must be prefaced by a vendor
  example: Conditions must be prefaced by a vendor.
  cause: policy-syntax
  about: no prefix
  detail: A condition key has no prefix.
  fix: Write it like aws:SourceArn.
- says: Vendor \S{1,80}? is not valid|Action vendors .{0,40}must not contain wildcards
  example: Action vendors (e.g., aws, ec2, etc.) must not contain wildcards.
  cause: policy-invalid-action
  detail: An action has an invalid service prefix.
  fix: Name one service, without wildcards or spaces.
- says: may only specify STS AssumeRole actions
  example: AssumeRole policy may only specify STS AssumeRole actions.
  kind: trust
  cause: policy-invalid-action
  detail: A trust policy has an action that is not one of STS.
  fix: *trust_policy
- says: Resource\s{0,3}must be in ARN format
  example: Resource  must be in ARN format or "*".
  cause: policy-invalid-resource
  about: empty
  detail: Resource is an empty string, and must be an ARN or "*".
  fix: Supply the ARN, or leave the statement out while the value is not set.
- says: Resource\s(?P<resource>(?:(?!Resource\s).){1,300}?) must be in ARN format
  example: Resource jobs must be in ARN format or "*".
  cause: policy-invalid-resource
  about: "{resource}"
  detail: Resource "{resource}" is neither an ARN nor "*".
  fix: &arn_form Write each as arn:partition:service:region:account:resource.
- says: 'Partition "(?P<partition>[^"]{0,80})" is not valid for resource "(?P<resource>[^"\\]{0,300})'
  example: Partition "aws" is not valid for resource "arn:aws:s3:::state/*".
  read: partitions:in_policy
- says: Invalid ARN partition
  example: "ValidationError: Invalid ARN partition"
  read: partitions:in_request
- says: resource (?P<resource>arn:\S{1,300}?) can not contain (?:region information|an account id)
  example: IAM resource arn:aws:iam:eu-west-1:111122223333:role/a cannot contain region information.
  cause: policy-invalid-resource
  about: "{resource}"
  detail: Resource "{resource}" has a region or account, which such an ARN cannot.
  fix: Leave that field empty.
- says: IAM resource path must either be|Resource vendor must be fully qualified
  example: Resource vendor must be fully qualified and cannot contain regexes.
  cause: policy-invalid-resource
  detail: A resource lacks its service, or a type such as role/ before its name.
  fix: *arn_form
- says: Policy has an invalid condition key|Invalid Condition (?:type|prefix)
  example: Policy has an invalid condition key
  cause: policy-syntax
  about: Condition
  detail: A condition has an operator or key that the service does not know.
  fix: Check the spelling of each.
- says: value for (?:assumeRole)?policyDocument is invalid\. It must contain only printable
  example: The specified value for policyDocument is invalid. It must contain only printable ASCII.
  cause: policy-syntax
  about: U\+
  detail: The document has a character that IAM refuses, such as a curly quote or a long dash.
  fix: Replace that character. `detector check` finds it.
- says: Trust policy with trusted principal \S{1,300} must evaluate
  example: Trust policy with trusted principal ci.example.com must evaluate ci.example.com:sub
  cause: policy-missing-element
  about: Condition
  detail: The trust policy would let in every user of a shared OIDC provider.
  fix: >-
    Add a StringEquals or StringLike condition on the claim that the error names, such as
    token.actions.githubusercontent.com:sub, with a value narrower than *.
- says: must be version 2012-10-17|policy must contain a valid version
  example: Policy document must be version 2012-10-17 or greater.
  cause: policy-syntax
  about: ^Version
  detail: Version is missing or is not 2012-10-17.
  fix: 'Use "Version": "2012-10-17".'

# IAM: sizes, quotas, names and references

- says: >-
    Maximum policy size of (?P<limit>\d{1,9}) bytes exceeded for (?P<holder>role|user|group)
  example: Maximum policy size of 10240 bytes exceeded for role api
  read: limits:inline_too_large
- says: 'quota for PolicySize: (?P<limit>\d{1,9})'
  example: "Cannot exceed quota for PolicySize: 6144"
  cause: policy-too-large
  detail: A managed policy may have {limit} characters.
  fix: "The limit cannot be raised: split the statements over several managed policies."
- says: 'quota for ACLSizePerRole: (?P<limit>\d{1,9})'
  example: "Cannot exceed quota for ACLSizePerRole: 2048"
  read: limits:trust_too_large
- says: >-
    'policy(?:Document|Text)?' failed to satisfy constraint: '?Member must have length less than
    or equal to (?P<limit>\d{1,9})
  example: >-
    Value at 'policyText' failed to satisfy constraint: Member must have length less than or equal
    to 10240
  cause: policy-too-large
  detail: With its whitespace, the document may have {limit} characters.
  fix: Send it without whitespace, or split it.
- says: Packed policy consumes (?P<share>\d{1,5})% of allotted space
  example: Packed policy consumes 112% of allotted space, please use smaller policy.
  cause: policy-too-large
  detail: The session's policies and tags take {share}% of what STS allows.
  fix: Shorten the session policy, or pass fewer session tags.
- says: 'quota for PoliciesPer(?P<holder>Role|User|Group): (?P<limit>\d{1,9})'
  example: "Cannot exceed quota for PoliciesPerRole: 10"
  read: limits:too_many_attached
- says: managed policy can have up to (?P<limit>\d{1,9}) versions
  example: A managed policy can have up to 5 versions.
  cause: too-many-policy-versions
  detail: A managed policy keeps at most {limit} versions. The current one stays in force.
  fix: >-
    Find the oldest version that is not the default with `aws iam list-policy-versions`, and
    delete it with `aws iam delete-policy-version`.
- says: quota for InstanceSessionsPerInstanceProfile
  example: "Cannot exceed quota for InstanceSessionsPerInstanceProfile: 1"
  cause: quota-exceeded
  detail: An instance profile holds one role, and this one has it already.
  fix: "The limit cannot be raised: remove that role from the profile first, or use another profile."
- says: 'quota for (?P<quota>\w{1,40}Per\w{1,40}): (?P<limit>\d{1,9})'
  example: "Cannot exceed quota for RolesPerAccount: 1000"
  cause: quota-exceeded
  detail: The quota {quota} of {limit} is used up.
  fix: Delete what is unused, or ask Service Quotas for more.
- says: >-
    The (?P<type>(?:role|user|group) policy|role|user|group|policy|instance profile) with name
    (?P<name>[\w+=,.@-]{1,128}?) cannot be found
  example: The role with name api cannot be found.
  read: calls:not_found
- says: Policy (?P<arn>arn:\S{1,300}?) (?:does not exist|was not found)
  example: Policy arn:aws:iam::aws:policy/Billing does not exist or is not attachable.
  read: calls:policy_not_found
- says: Cannot attach a Service Role Policy to a Customer Role
  example: Cannot attach a Service Role Policy to a Customer Role.
  cause: policy-not-attachable
  detail: Policies under aws-service-role/ can be attached only to service-linked roles.
  fix: >-
    Attach another policy, or a copy of its statements. If the service needs its own role, create
    that with `aws iam create-service-linked-role`.
- says: Cannot attach AWS reserved policy
  example: Cannot attach AWS reserved policy to an IAM role.
  cause: policy-not-attachable
  detail: AWS keeps this policy for its own service-linked roles.
  fix: Attach another policy, or a copy of its statements.
- says: Service role name \S{1,100} has been taken
  example: Service role name AWSServiceRoleForECS has been taken in this account
  cause: entity-already-exists
  detail: The account already has this service-linked role.
  fix: Import it, or stop creating it.
- says: Provider with url \S{1,300} already exists
  example: Provider with url https://token.actions.githubusercontent.com already exists.
  cause: entity-already-exists
  detail: An account has one OIDC provider for each URL, which all its roles share.
  fix: Refer to the existing provider, and do not create it here. Other roles may depend on it.
- says: Unable to assume the service[\s-]?linked role
  example: Unable to assume the service linked role.
  read: calls:missing_linked_role
- says: specified value for (?P<field>(?:role|user|group|policy)Name) is invalid
  example: The specified value for roleName is invalid.
  <<: &invalid_name
    cause: invalid-name
    detail: AWS refused the value of "{field}".
    fix: "Use letters, digits and _+=,.@- only: at most 64 for a role or user, 128 for a policy."
- says: at '(?P<field>(?:role|user|group|policy)Name)' failed to satisfy
  example: Value 'a b' at 'roleName' failed to satisfy constraint
  <<: *invalid_name
- says: \bARN (?P<value>\S{1,300}?) is not valid
  example: ARN ReadOnlyAccess is not valid.
  read: calls:invalid_arn
- says: Cannot delete entity, must (?P<step>\w[\w\s]{1,50}?) first
  example: Cannot delete entity, must detach all policies first.
  cause: entity-in-use
  detail: "It cannot be deleted yet: IAM says you must {step} first."
  fix: Do that, including what was added outside this tool, then delete again.
- says: Cannot delete a policy attached to entities
  example: Cannot delete a policy attached to entities.
  cause: entity-in-use
  detail: The policy is still attached.
  fix: Find where with `aws iam list-entities-for-policy`, and detach it first.
- says: This policy has more than one version
  example: This policy has more than one version. Before you delete a policy, you must delete them.
  cause: entity-in-use
  detail: The policy still has versions besides its default.
  fix: Delete those with `aws iam delete-policy-version`, then delete the policy.
- says: Cannot perform the operation on the protected role
  example: Cannot perform the operation on the protected role 'AWSReservedSSO_Admin_0f0f'
  cause: entity-unmodifiable
  detail: The role is managed by an AWS service, and only that service may change it.
  fix: Change it through that service, or use a role of your own.

# Denials

- says: Not authorized to perform:? (?P<action>sts:AssumeRoleWith(?:WebIdentity|SAML))
  example: Not authorized to perform sts:AssumeRoleWithWebIdentity
  read: denials:access_denied
- says: >-
    (?:User: (?P<caller>\S{1,300}?) )?is not authorized to perform:?
    (?P<action>[\w-]{1,60}:\w{1,100}?)(?=\W|$|on resource:|onresource)
  example: "User: arn:aws:iam::111122223333:user/ci is not authorized to perform: iam:GetRole"
  read: denials:access_denied
- says: 'User: (?P<caller>arn:\S{1,300}?) is not authorized to access this resource'
  example: "User: arn:aws:iam::111122223333:user/ci is not authorized to access this resource"
  read: denials:access_denied
- says: Access to the resource https://\S{1,300}? is denied
  example: Access to the resource https://sqs.eu-west-1.amazonaws.com/ is denied.
  read: denials:access_denied
- says: >-
    403: UnknownError|"name": "403"|Forbidden: null|Errors::Forbidden|Service returned error code
    403|Error making request with Error Code Forbidden
  near: (?i)aws|amazon|smithy|\$metadata|request ?id
  example: "Amazon.S3.AmazonS3Exception: Error making request with Error Code Forbidden"
  vague: true
  read: denials:access_denied
- says: >-
    AWS Error ACCESS_DENIED(?: during \w{1,60} operation)?|\(AccessDenied(?:Exception)?\): Error \{
    code|PermissionError: (?:Access Denied|Forbidden)
  near: AWS Error|aws_request_id|s3fs|aiobotocore|s3://
  example: "AWS Error ACCESS_DENIED during HeadObject operation: No response body."
  vague: true
  read: denials:access_denied
- says: All access to this object has been disabled
  example: "AllAccessDisabled: All access to this object has been disabled"
  cause: access-denied
  detail: AWS has shut off this bucket for everyone, so no policy can allow the call.
  fix: Check the name of the bucket that was called. If it is yours, ask AWS Support.
  suspects:
    - an empty or wrong bucket name, which makes the start of the key the name of another's bucket
    - an account that is suspended or closed
- says: 'SaslAuthenticationException: \[[\w-]{1,64}\]: Access denied'
  example: "org.apache.kafka.common.errors.SaslAuthenticationException: [0a1b]: Access denied"
  cause: access-denied
  detail: Amazon MSK refused the connection, by IAM authentication.
  fix: Allow the workload's role kafka-cluster:Connect on the cluster's ARN.
  suspects:
    - an Allow of kafka:*, which is not kafka-cluster:*
    - the ARN of an earlier cluster, since a new one has another id
    - other credentials than were meant, such as those of a pod's node
- says: Request ARN is invalid
  example: "ValidationError: Request ARN is invalid"
  cause: invalid-arn
  detail: STS cannot use the role's ARN, so it did not look at any policy.
  fix: Write it as arn:aws:iam::ACCOUNT_ID:role/NAME, with aws-us-gov or aws-cn where that applies.
  suspects:
    - a variable that is not set, or a role's name in place of its ARN
    - another partition than that of the STS endpoint
- says: 'API: (?P<action>[\w-]{1,60}:\w{1,100}?) Access Denied'
  example: "API: s3:PutBucketPolicy Access Denied"
  read: denials:access_denied
- says: Cross-account pass role is not allowed
  example: Cross-account pass role is not allowed.
  cause: access-denied
  detail: The role that was passed is not in the caller's account, or its ARN is incomplete.
  fix: Pass the full ARN of a role in the same account. No policy can allow this.
- says: >-
    role defined for the function cannot be assumed|cannot be assumed by principal|(?:is|was) unable
    to assume (?:the )?(?:provided )?role|is (?:not )?authorized to assume the provided
    role|permissions required to assume the role|does not have permission to assume the provided
    role|role you provide must allow [\w\s]{1,40}? to assume the role
  example: The role defined for the function cannot be assumed by Lambda.
  cause: role-not-assumable
  detail: The service could not assume the role that it was given.
  suspects:
    - a trust policy that does not name the service
    - a role created seconds earlier, which a retry mends
    - a role that was deleted, or whose ARN is misspelt or lacks its path
  fix: Check that the role's trust policy allows sts:AssumeRole to the service, then retry.
- says: Invalid IAM Instance Profile (?:name|ARN)
  example: Value (web) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name
  cause: entity-not-found
  detail: EC2 does not know the instance profile.
  suspects:
    - a profile created seconds earlier, which a retry mends
    - the name of a role in place of its profile's, or an ARN in place of a name
  fix: Check it with `aws iam get-instance-profile`, then retry.
- says: >-
    execution role does not have permissions to call (?P<call>\w{1,60}?) on (?P<service>\w{1,30})
  example: The provided execution role does not have permissions to call SendMessage on SQS
  cause: access-denied
  detail: The function's execution role, not the caller, may not call {call} on {service}.
  fix: Allow that to the execution role, and attach the policy before the function is created.

# Credentials

- says: >-
    security token included in the request is invalid|Access Key Id you provided does not
    exist|provided token is malformed or otherwise invalid|not able to validate the provided access
    credentials
  example: The security token included in the request is invalid
  cause: invalid-credentials
  detail: AWS says that the credentials are invalid. It did not look at any policy.
  suspects:
    - an access key that was deleted or deactivated, or the session of a role that was deleted
    - temporary credentials without their session token, or old ones in the environment
    - a region that the account has not enabled, or one of another partition
  fix: >-
    See where they come from with `aws configure list`, and get new ones. IAM also refuses a
    session from GetSessionToken without MFA.
- says: security token included in the request is expired|The provided token has expired
  example: The security token included in the request is expired
  cause: invalid-credentials
  detail: AWS says that the credentials are expired. It did not look at any policy.
  fix: >-
    Sign in again. In a workload, let the SDK fetch and renew its credentials, and do not copy them
    into variables or a client.
- says: >-
    SSO session associated with this profile has expired|SSO session has expired|Error when
    retrieving token from sso|Error loading SSO Token
  example: "Error when retrieving token from sso: Token has expired and refresh failed"
  cause: invalid-credentials
  detail: The profile has no valid Identity Center session.
  fix: Run `aws sso login`.
- says: request signature we calculated does not match
  example: The request signature we calculated does not match the signature you provided.
  cause: invalid-credentials
  detail: The signature is wrong, so AWS did not look at any policy.
  suspects:
    - a secret key that is cut short, or belongs to another access key
    - a proxy or client that changes the path or a signed header
  fix: Try the same credentials with `aws sts get-caller-identity`. If that works, it is the request.
- says: >-
    Signature (?:expired|not yet current): \d{8}T|difference between the request time and the
    current time is too large
  example: "Signature expired: 20250304T090000Z is now earlier than 20250304T091000Z"
  cause: invalid-credentials
  detail: The request was signed at a time too far from AWS's clock. No policy is at fault.
  suspects:
    - a wrong clock on the machine
    - a process that was paused after it signed, as Lambda pauses work that is not awaited
  fix: Check the machine's clock, and that the request is sent when it is signed.
- says: Request has expired
  near: AccessDenied|RequestExpired|S3Exception
  example: "<Code>AccessDenied</Code><Message>Request has expired</Message>"
  cause: invalid-credentials
  detail: The presigned URL, or the request's credentials, have expired. No policy is at fault.
  fix: Sign it again, with fresh credentials and a right clock.
- says: Missing Authentication Token\b
  example: '{"message":"Missing Authentication Token"}'
  cause: invalid-credentials
  detail: AWS found no signature on the request.
  suspects:
    - on API Gateway, a path, method or stage that does not exist, which gets the same answer
    - a request that is not signed
  fix: Check the URL and the method first, then that the client signs.
- says: >-
    Unable to locate credentials|NoCredentialProviders|Could not load credentials from any
    providers|Unable to load (?:AWS )?credentials from any|no EC2 IMDS role found|unable to sign
    request without credentials|Missing credentials in config|Unable to get IAM security
    credentials|Failed to resolve AWS credentials|No valid credential sources|Errors::MissingCredentials
  example: Unable to locate credentials
  vague: true
  cause: invalid-credentials
  detail: The SDK found no credentials, so it made no call, and CloudTrail has no denial.
  suspects:
    - a pod with no Pod Identity association or IRSA annotation, or one that started before it
    - an ECS task with no task role, or an instance with no instance profile or an empty one
    - a container that cannot reach the instance's metadata, as with a hop limit of 1
    - an SDK that is too old for the pod's identity, or a Java one without its sts module
  fix: >-
    Give the workload a role, and restart it. A pod that has one has AWS_ROLE_ARN or
    AWS_CONTAINER_CREDENTIALS_FULL_URI in its environment. A person needs a profile or to sign in.

# A pod's identity

- says: EKS does not have permissions to assume the associated role
  example: Unauthorized Exception! EKS does not have permissions to assume the associated role.
  cause: role-not-assumable
  detail: EKS Pod Identity could not assume the role that is associated with the service account.
  suspects:
    - a trust policy that does not name pods.eks.amazonaws.com, as one written for IRSA
    - a trust policy that lacks sts:TagSession, or has a condition that this pod does not meet
    - a role that was deleted
  fix: In the role's trust policy, allow pods.eks.amazonaws.com sts:AssumeRole and sts:TagSession.
- says: has no service account role association|An IAM role must be associated with service account
  example: The token included in the request has no service account role association for it.
  cause: invalid-credentials
  detail: The pod's service account has no role.
  fix: >-
    Give that namespace and service account a Pod Identity association, or the IRSA annotation
    eks.amazonaws.com/role-arn, and restart the pod.
- says: >-
    only loopback hosts are allowed|is not a valid container metadata service hostname|Unsupported
    host '169|has an invalid host\. Host|Service account token cannot be empty
  near: 169\.254\.170\.23|Service account token
  example: invalid endpoint host, "169.254.170.23", only loopback hosts are allowed.
  cause: invalid-credentials
  detail: The SDK does not speak to the EKS Pod Identity agent as it must. Usually it is too old.
  fix: Upgrade the SDK or the image, or give the pod its role through IRSA.
- says: 169\.254\.170\.23.{0,120}?(?:timeout|timed out|connection refused|deadline exceeded)
  example: "dial tcp 169.254.170.23:80: connect: connection refused"
  cause: invalid-credentials
  detail: The pod got no answer from the EKS Pod Identity agent, so it has no credentials.
  suspects:
    - the add-on eks-pod-identity-agent is not running on that node
    - a proxy or network policy between the pod and the agent
    - a node that cannot reach the EKS Auth API, for want of an eks-auth VPC endpoint
  fix: Read the log of the agent on the pod's node.
- says: >-
    The token included in the request is expired|basic claim validations: token is expired|Token
    expired: current date/time
  example: "(ExpiredTokenException): The token included in the request is expired"
  cause: invalid-credentials
  detail: The identity token that was offered for a role has expired.
  fix: Read the token's file anew at each renewal, as current SDKs do. A restart helps until then.
- says: eks\.amazonaws\.com/serviceaccount/[\w-]{1,30}'?:? permission denied
  example: "open /var/run/secrets/eks.amazonaws.com/serviceaccount/token: permission denied"
  cause: invalid-credentials
  detail: The container's user may not read the file with the pod's token. IAM was not asked.
  fix: Set fsGroup in the pod's securityContext.
- says: No OpenIDConnect provider found in (?:your )?account
  example: No OpenIDConnect provider found in your account for https://oidc.example.com/id/1
  cause: invalid-credentials
  detail: The role's account has no IAM OIDC provider for the token's issuer.
  suspects:
    - a provider that was deleted, or never created
    - a cluster that was rebuilt, and so has a new issuer
    - a role ARN with the wrong account
  fix: >-
    Compare `aws iam list-open-id-connect-providers` with the issuer. Create the provider, and name
    it in the role's trust policy.
- says: Incorrect token audience
  example: "InvalidIdentityToken: Incorrect token audience"
  cause: invalid-credentials
  detail: The token's audience is not among the client ids of the IAM OIDC provider.
  fix: Ask for a token for one of them, usually sts.amazonaws.com, or add this one to the provider.
- says: retrieve verification key from your identity provider|certificate doesn't match configured thumbprint
  example: Couldn't retrieve verification key from your identity provider
  cause: invalid-credentials
  detail: STS could not get the issuer's signing keys, so it could not check the token.
  suspects:
    - an issuer whose discovery document or keys are not public, or are slow to answer
    - a thumbprint in the IAM OIDC provider that is out of date
  fix: Fetch ISSUER/.well-known/openid-configuration from outside, and check the thumbprint.

# Kubernetes, images, ECS and Lambda at run time

- says: >-
    User "(?P<user>[^"]{1,300})" cannot (?P<verb>[a-z]{1,20}?) (?:resource|path)
    "(?P<resource>[^"]{1,100})"
  example: 'pods is forbidden: User "dev" cannot list resource "pods" in API group ""'
  read: workloads:kubernetes_forbidden
- says: >-
    You must be logged in to the server|server has asked for the client to provide
    credentials|doesn't have access to Kubernetes objects|Unable to register node.{0,100}?Unauthorized|Error:
    Unauthorized(?= with \S{0,200}?(?:kubernetes|helm|kubectl)_)
  example: "error: You must be logged in to the server (Unauthorized)"
  cause: access-denied
  detail: The cluster does not accept the caller's identity. IAM policies have no say in this.
  suspects:
    - on EKS, a role or user with no access entry, and no line in the aws-auth ConfigMap
    - a role that was deleted and created again, which its old access entry does not admit
    - another profile or role than was meant, or a token that has expired
  fix: >-
    On EKS, compare `aws sts get-caller-identity` with `aws eks list-access-entries`. Create the
    access entry, or for a recreated role, delete it and create it again.
- says: Your authorization token has expired
  example: "denied: Your authorization token has expired. Reauthenticate and try again."
  cause: invalid-credentials
  detail: The login to ECR has expired. It lasts 12 hours.
  fix: Log in again with `aws ecr get-login-password`, or renew the pull secret that holds it.
- says: >-
    \.dkr\.ecr\.(?>\S{1,300}).{0,110}?(?:no basic auth credentials|401 Unauthorized|unauthorized:?
    authentication required)
  example: "111122223333.dkr.ecr.eu-west-1.amazonaws.com/api: no basic auth credentials"
  vague: true
  cause: access-denied
  detail: ECR got no valid login for the image's registry.
  suspects:
    - a node role or task execution role that lacks ecr:GetAuthorizationToken
    - a node with no ECR credential provider, or a pull secret that has expired
    - a docker login to another account or region, or none
  fix: &pull_role >-
    The kubelet pulls with the node's role, not the pod's, and ECS with the task execution role. That
    role needs ecr:GetAuthorizationToken, ecr:BatchGetImage and ecr:GetDownloadUrlForLayer.
- says: >-
    \.dkr\.ecr\.(?>\S{1,300}).{0,80}?(?:403 Forbidden|pull access denied)|pull access denied for
    \S{1,30}\.dkr\.ecr\.
  example: "pulling from host 111122223333.dkr.ecr.eu-west-1.amazonaws.com failed: 403 Forbidden"
  vague: true
  cause: access-denied
  detail: ECR refused access to the image, and does not say by which policy.
  suspects:
    - a node role or task execution role that may not pull from this repository, or a push without ecr:PutImage
    - the repository policy, which must admit another account
    - an image name with the wrong account, region or repository
    - the policy of a VPC endpoint for ECR, or for S3, which holds the layers
  fix: *pull_role
- says: CannotPullContainerError.{0,400}?(?:403 Forbidden|pull access denied|no basic auth credentials)
  example: "CannotPullContainerError: unexpected status code [manifests 1]: 403 Forbidden"
  vague: true
  cause: access-denied
  detail: The image's registry refused ECS, or has no such repository.
  suspects:
    - for ECR, the task execution role or the repository policy
    - for another registry, the task definition's repositoryCredentials
    - an image name without its registry, which ECS takes to be Docker Hub's
  fix: Check the image's name, then what ECS pulls it with. The task role has no say in this.
- says: ResourceInitializationError:? (?P<step>unable to|failed to (?:validate logger|download env))
  example: "ResourceInitializationError: unable to pull secrets or registry auth"
  wraps: true
  read: workloads:task_start
- says: Lambda (?:was unable to|can't|couldn't) decrypt [\w\s]{1,40}? because KMS access (?:was|is) denied
  example: Lambda was unable to decrypt the environment variables because KMS access was denied.
  wraps: true
  read: workloads:function_key
- says: does not have permission to access the (?:ECR|specified) image
  example: Lambda does not have permission to access the ECR image. Check the ECR permissions.
  cause: access-denied
  detail: Lambda itself, not the function's role, may not pull the image.
  fix: >-
    In the repository policy, allow lambda.amazonaws.com ecr:BatchGetImage and
    ecr:GetDownloadUrlForLayer. If the function is in another account, allow that account too.
- says: >-
    Invalid permissions on Lambda function|API Gateway doesn't have permissions to call the
    integration|doesn't have permissions to call the authorizer
  example: "Execution failed due to configuration error: Invalid permissions on Lambda function"
  cause: access-denied
  detail: API Gateway, not its client, was denied the call behind the route.
  suspects:
    - a Lambda permission that is missing, or went when the function was replaced
    - a permission on the function where the API calls an alias or version
    - a source ARN for another API, stage or route
    - the integration's own role, if it has one
  fix: >-
    Look with `aws lambda get-policy`. Allow apigateway.amazonaws.com lambda:InvokeFunction on the
    function or alias that the API calls, with the API as the source ARN.

# Keys, queues and data at run time

- says: >-
    ciphertext refers to a customer master key that does not exist|Access to KMS is not
    allowed|KMS\.?AccessDenied
  example: "AccessDeniedException: Access to KMS is not allowed"
  vague: true
  read: denials:key_denied
- says: ':kms:[\w-]{1,30}:\w{1,20}:key/(?P<key>[\w-]{1,64}?) is (?P<state>disabled|pending deletion)'
  example: "DisabledException: arn:aws:kms:eu-west-1:111122223333:key/1234 is disabled."
  cause: access-denied
  detail: The key {key} is {state}, so no policy can allow its use.
  fix: >-
    Ask its owner why. `aws kms enable-key` brings it back, after `aws kms cancel-key-deletion` if
    it is pending deletion.
- says: KMS key provided is in an incorrect state
  example: "Client.InvalidKMSKey.InvalidState: The KMS key provided is in an incorrect state"
  cause: access-denied
  detail: EC2 could not use the key of an encrypted volume. It says this of a denial too.
  suspects:
    - a key policy or grant that does not admit whoever launches, such as AWSServiceRoleForAutoScaling
    - a key that is disabled, deleted, or in another region
  fix: Check the key's state. Then let that role use the key, and call kms:CreateGrant on it.
- says: queue does not exist or you do not have access to it
  example: The specified queue does not exist or you do not have access to it.
  cause: entity-not-found
  detail: SQS does not say whether the queue is missing, or the caller may not see it.
  suspects:
    - a wrong name, region or account
    - the caller's own policies or the queue policy, which must allow sqs:GetQueueUrl
  fix: Check the name and the region first, as the queue's owner.
- says: Secrets Manager can't find the specified secret
  example: Secrets Manager can't find the specified secret.
  cause: entity-not-found
  detail: The secret, or that version of it, does not exist in this account and region.
  fix: Check the name and the region, and that it has a value. Another account's needs its full ARN.
- says: PAM authentication failed for user
  example: 'FATAL: PAM authentication failed for user "app"'
  cause: access-denied
  detail: The database refused the login. On RDS, that is IAM authentication, which CloudTrail omits.
  suspects:
    - no Allow of rds-db:connect for this user and the database's resource id, which a restore changes
    - a token that is over 15 minutes old, or was made for another host, port or region
    - a password, where a user with rds_iam needs a token
  fix: Check the policy's ARN against DbiResourceId, and make a token for each new connection.
- says: Insufficient Lake Formation permission
  example: Insufficient Lake Formation permission(s) on orders
  cause: access-denied
  detail: Lake Formation denied this, and an Allow in IAM is not enough.
  fix: Look with `aws lakeformation list-permissions`, and grant the caller what it lacks there.
- says: no permissions for \[(?P<permission>[^\]]{1,100})\] and User \[name=arn
  example: no permissions for [indices:data/write/bulk] and User [name=arn:aws:iam::111122223333:role/a
  cause: access-denied
  detail: IAM let the request in, and OpenSearch's fine-grained access control denied {permission}.
  fix: Map the IAM role, as a backend role, to an OpenSearch role that allows it.
- says: have access to the model with the specified model ID
  example: You don't have access to the model with the specified model ID.
  cause: access-denied
  detail: Bedrock does not let this caller use the model.
  suspects:
    - a model that the account has not enabled in this region, or in one that an inference profile uses
    - a policy that does not allow bedrock:InvokeModel on it
  fix: Check the account's access to the model in that region first.

# S3 and KMS

- says: Policy has (?:an )?invalid action
  example: Policy has invalid action
  kind: bucket
  cause: policy-invalid-action
  detail: The bucket policy has an action that S3 does not know.
  fix: "Use only existing s3: actions."
- says: Policy has (?:an )?invalid resource|Action does not apply to any resource
  example: Policy has invalid resource
  kind: bucket
  cause: policy-invalid-resource
  detail: A Resource is not this bucket, or does not suit its action.
  fix: Use the bucket's ARN for bucket actions, and the same with /* for object actions.
- says: Conditions do not apply to combination of actions and resources
  example: Conditions do not apply to combination of actions and resources in statement
  kind: bucket
  cause: policy-syntax
  about: Condition
  detail: A condition key does not suit the statement's actions, as s3:prefix suits only listing.
  fix: Move the actions that the key suits to a statement of their own, with the condition.
- says: policy document exceeds the maximum allowed size of (?P<limit>\d{1,9})
  example: Normalized policy document exceeds the maximum allowed size of 20480 bytes
  cause: policy-too-large
  detail: A bucket policy may have {limit} characters.
  fix: "The limit cannot be raised: merge statements, or grant through IAM policies."
- says: new key policy will not allow you to update the key policy
  example: The new key policy will not allow you to update the key policy in the future.
  kind: key
  cause: kms-lockout
  detail: The key policy does not allow its caller kms:PutKeyPolicy, so KMS refuses it.
  fix: >-
    Add a statement that allows kms:PutKeyPolicy, or kms:*, to the account's root or to the role
    that applies the policy.

# SNS and SQS

- says: "Policy Error: PrincipalNotFound"
  example: "Invalid parameter: Policy Error: PrincipalNotFound"
  kind: topic
  read: malformed:invalid_principal
- says: "(?:Invalid parameter|Reason): Policy Error"
  example: "Invalid parameter: Policy Error: null"
  kind: topic
  vague: true
  read: malformed:malformed_or_principal
- says: Policy statement action out of service scope
  example: "Invalid parameter: Policy statement action out of service scope!"
  kind: topic
  cause: policy-invalid-action
  detail: The topic policy has an action that is not on the topic, such as sns:* or sns:ListTopics.
  fix: >-
    List only actions on the topic itself, such as sns:Publish and sns:Subscribe, without
    wildcards. Move the others to an identity policy.
- says: Policy statement must apply to a single resource
  example: "Invalid parameter: Policy statement must apply to a single resource!"
  kind: topic
  cause: policy-invalid-resource
  detail: A statement of the topic policy names several resources, or none.
  fix: Give each topic a policy of its own, which names only that topic.
- says: Invalid value for the parameter Policy
  example: "InvalidAttributeValue: Invalid value for the parameter Policy."
  kind: queue
  read: malformed:malformed_or_principal
- says: must have exactly one resource
  near: (?i)queue|sqs
  example: "Each statement in the policy of an SQS queue must have exactly one resource."
  kind: queue
  cause: policy-invalid-resource
  detail: A statement of the queue policy names several resources, or none.
  fix: Give each queue a policy of its own, which names only that queue.
- says: Submitted policy is over max allowed size
  example: "OverLimit: Submitted policy is over max allowed size."
  cause: policy-too-large
  detail: The queue policy is over SQS's limits of 8,192 bytes, 20 statements and 50 principals.
  fix: Merge the statements for single topics or senders into one, with a wildcard in aws:SourceArn.
- says: >-
    (?P<count>\d{1,5}) (?P<what>actions|principals|conditions|statements) were found .{0,60}?max
    allowed is (?P<most>\d{1,5})
  example: 10 actions were found in a statement from the submitted policy, max allowed is 7
  cause: policy-too-large
  about: "{what}"
  detail: SQS found {count} {what}, and takes at most {most}.
  fix: Split a statement that has too many actions. Otherwise merge, with wildcards.
- says: >-
    attribute \(Policy\) (?:create|update): timeout while waiting for state to become
    'equal'|SQS Queue Policy \(\S{1,300}\) to be set: timeout
  example: "attribute (Policy) create: timeout while waiting for state to become 'equal'"
  kind: queue
  cause: policy-syntax
  about: ^Version
  detail: >-
    SQS took the policy but stores it in another form, so the provider waited in vain to read it
    back. Usually Version is missing.
  suspects:
    - a policy without Version
    - a second resource that sets the same queue's policy
  fix: 'Add "Version": "2012-10-17" to the policy.'

# ECR, Secrets Manager, DynamoDB and Lambda

- says: "'PolicyText' failed to satisfy constraint: 'Principal not found"
  example: "Invalid parameter at 'PolicyText' failed to satisfy constraint: 'Principal not found'"
  kind: repository
  read: malformed:invalid_principal
- says: Invalid repository policy provided
  example: "failed to satisfy constraint: 'Invalid repository policy provided'"
  kind: repository
  read: malformed:malformed_or_principal
  suspects: ["a Resource element, which a repository policy cannot have"]
- says: Invalid registry policy provided
  example: "failed to satisfy constraint: 'Invalid registry policy provided'"
  kind: resource
  read: malformed:malformed_or_principal
- says: resource policy contains an unsupported principal
  example: This resource policy contains an unsupported principal.
  kind: resource
  read: malformed:invalid_principal
- says: resource policy contains a syntax error|This policy has invalid syntax
  example: This resource policy contains a syntax error.
  kind: resource
  read: malformed:malformed
- says: did not prevent broad access|PublicPolicyException
  example: "PublicPolicyException: The resource policy did not prevent broad access to the secret."
  cause: public-policy-blocked
  detail: The policy grants broad access, and the call asked for such a policy to be refused.
  fix: Name the principals, or add a condition such as aws:PrincipalOrgID. Keep the check on.
- says: Policy contains invalid service principal
  example: "Invalid policy document: Policy contains invalid service principal"
  kind: resource
  cause: invalid-principal
  about: Service
  detail: The policy names a service principal that is misspelt, or that this service does not take.
  fix: Remove the service principal, and grant to the role that the service assumes.
- says: 'The following action names are invalid:? "?(?P<action>[\w-]{1,60}:[\w*]{1,100})'
  example: 'Invalid policy document: The following action names are invalid: "dynamodb:ListStreams"'
  kind: resource
  read: malformed:refused_action
- says: The relative-id "?(?P<resource>[^"\s]{1,300})"? is invalid for ARN
  example: 'Invalid policy document: The relative-id "table/a/stream/*" is invalid for ARN'
  kind: resource
  cause: policy-invalid-resource
  about: "{resource}"
  detail: The policy names "{resource}", which is not the table or stream that it is set on.
  fix: Name only that table and its indexes. A stream has a policy of its own.
- says: policy grants unbounded access
  example: Resource-based policy grants unbounded access in one or more elements.
  cause: public-policy-blocked
  detail: The policy would make the resource public, and Block Public Access refuses that.
  fix: Name the principals, or add a condition with a fixed value, such as aws:PrincipalOrgID.
- says: >-
    final policy size \((?P<size>\d{1,9})\) is bigger than the limit \((?P<limit>\d{1,9})\)
  example: The final policy size (20611) is bigger than the limit (20480).
  cause: policy-too-large
  detail: >-
    Each permission adds a statement to the function's policy, which would have {size} of {limit}
    bytes.
  fix: >-
    The limit cannot be raised: replace the many permissions by one whose source ARN has a
    wildcard. Add that one before you remove the others.
- says: The provided principal was invalid
  example: The provided principal was invalid. Please check the principal and try again.
  cause: invalid-principal
  detail: Lambda refused a principal, in the new permission or in one that the function has already.
  suspects:
    - a service or role that is misspelt
    - a role created seconds earlier, which a retry mends
    - an older statement that names a deleted role, as a bare AROA id
  fix: Check the principal, and look for stale statements with `aws lambda get-policy`.
- says: The statement id \((?P<sid>[^()]{1,100})\) provided already exists
  example: The statement id (AllowS3) provided already exists.
  cause: entity-already-exists
  detail: The function's policy already has a statement {sid}.
  fix: Import that permission, or use another statement id.
- says: could not be updated due to a concurrent update operation
  example: The function could not be updated due to a concurrent update operation.
  cause: concurrent-modification
  detail: Lambda takes one change to a function at a time, permissions included.
  fix: Retry, or make the permissions depend on one another.

# Organizations and Identity Center

- says: You have exceeded the maximum policy size|POLICY_CONTENT_LIMIT_EXCEEDED
  example: "ConstraintViolationException: You have exceeded the maximum policy size."
  cause: policy-too-large
  detail: The policy is over the limit of Organizations, whose API counts whitespace, unlike IAM.
  fix: >-
    Minify the document, as with jsonencode() or minified_json. If it is still too large, merge
    statements or split it into several policies.
- says: policy document does not meet the requirements of the specified policy type
  example: The provided policy document does not meet the requirements of the specified policy type.
  read: malformed:malformed_for_organizations
  suspects:
    - a type that does not suit the content, such as a tag policy sent as an SCP
    - Principal in an SCP, or Allow in an RCP
- says: You have attached the maximum number of policies|MAX_POLICY_TYPE_ATTACHMENT_LIMIT_EXCEEDED
  example: You have attached the maximum number of policies to the specified target.
  cause: too-many-attached-policies
  detail: The root, unit or account has its quota of policies of this type, FullAWSAccess included.
  fix: Merge policies, or attach this one to a unit above. Do not detach FullAWSAccess to make room.
- says: You cannot remove the last policy attached|MIN_POLICY_TYPE_ATTACHMENT_LIMIT_EXCEEDED
  example: You cannot remove the last policy attached to the specified target.
  cause: entity-in-use
  detail: Every root, unit and account must keep one service control policy.
  fix: Attach the new policy before you detach this one.
- says: This operation can be performed only for enabled policy types|PolicyTypeNotEnabled
  example: This operation can be performed only for enabled policy types.
  cause: policy-not-attachable
  detail: This type of policy is not enabled in the organization's root.
  fix: Enable it with `aws organizations enable-policy-type`, then attach again.
- says: PolicyInUseException|policy is attached to one or more entities
  example: "PolicyInUseException: The policy is attached to one or more entities."
  cause: entity-in-use
  detail: The policy is still attached.
  fix: Find where with `aws organizations list-targets-for-policy`, and detach it first.
- says: A policy with the specified name and type already exists
  example: A policy with the specified name and type already exists.
  cause: entity-already-exists
  detail: The organization has a policy of this name and type, or the target has it attached.
  fix: Import it, or use another name. If many were created at once, create them in smaller batches.
- says: Invalid PermissionsPolicy Document
  example: Invalid PermissionsPolicy Document
  kind: identity
  vague: true
  read: malformed:malformed
- says: >-
    InlinePolicy Document is (?P<size>\d{1,9}) bytes which has exceeded the maximum limit of
    (?P<limit>\d{1,9})
  example: >-
    Current size of the non-whitespace characters present in the InlinePolicy Document is 10405
    bytes which has exceeded the maximum limit of 10240 bytes
  cause: policy-too-large
  detail: The permission set's inline policy has {size} of {limit} bytes, whitespace not counted.
  fix: "The limit cannot be raised: move statements to customer managed policies, and attach those."
- says: Not supported policy (?P<arn>arn:[\w:/+=,.@-]{1,300}\w)
  example: "Received a 404 status error: Not supported policy arn:aws:iam::111122223333:policy/dev."
  cause: entity-not-found
  detail: The permission set refers to {arn}, which that account does not have.
  fix: Create a policy of that name and path in every account that the permission set is assigned to.
- says: >-
    SSO Permission Set \(\S{1,200}\) (?:to )?provision: unexpected state 'FAILED'
  example: "waiting for SSO Permission Set (arn:aws:sso:::ps) provision: unexpected state 'FAILED'"
  vague: true
  cause: unknown
  detail: Identity Center took the change, but could not write the role in an account.
  suspects:
    - a customer managed policy that the account does not have
    - an inline policy that IAM refuses
    - more attached policies than the account's quota for a role
  fix: Read the reason with `aws sso-admin describe-permission-set-provisioning-status`.
- says: PermissionSet with name (?P<name>[\w+=,.@-]{1,32}?) already exists
  example: PermissionSet with name Developers already exists.
  cause: entity-already-exists
  detail: Identity Center already has a permission set {name}.
  fix: Import it, or use another name.

# Other services with resource policies

- says: >-
    CloudWatch Logs Resource Policy size was exceeded|Logs resource policy due to policy document
    length|policy document length breaking Cloudwatch Logs Constraints
  example: The CloudWatch Logs Resource Policy size was exceeded.
  cause: policy-too-large
  detail: AWS adds each log group that it writes to into one resource policy, which is full.
  fix: >-
    Name the log group under /aws/vendedlogs/ (for Step Functions, /aws/vendedlogs/states/), which
    one wildcard covers. Or drop deleted groups from the policy.
- says: Resource limit exceeded
  near: (?i)cloudwatch ?log|AWS::Logs::ResourcePolicy|log_resource_policy|logs:PutResourcePolicy
  example: "Resource limit exceeded. (Service: CloudWatchLogs, Status Code: 400)"
  cause: quota-exceeded
  detail: A quota of CloudWatch Logs is used up, usually that of 10 resource policies in a region.
  fix: >-
    That one cannot be raised. List them with `aws logs describe-resource-policies`, and share one
    whose Resource has a wildcard.
- says: can'?t attach an IP-based policy to a domain that has a VPC endpoint
  example: You can't attach an IP-based policy to a domain that has a VPC endpoint.
  cause: policy-prohibited-element
  about: SourceIp
  detail: An OpenSearch domain in a VPC cannot have a condition on aws:SourceIp.
  fix: Remove the condition, and limit addresses with the domain's security group.
- says: Apply a restrictive access policy to your domain
  example: Enable fine-grained access control or apply a restrictive access policy to your domain.
  cause: public-policy-blocked
  detail: OpenSearch refuses a policy that opens a public domain to everyone.
  fix: Name the principals or addresses, or turn on fine-grained access control.
- says: "InvalidTypeException: Error setting policy"
  example: "InvalidTypeException: Error setting policy: [...]"
  kind: resource
  read: malformed:malformed_or_principal
- says: >-
    Unable to validate the following destination configurations|Insufficient(?:S3Bucket|SnsTopic|
    Delivery)Policy|Access Denied for bucket
  example: Unable to validate the following destination configurations
  cause: access-denied
  detail: The service, not the caller, may not write to the bucket, topic, queue or function named.
  suspects:
    - a policy of the destination that does not admit the service
    - a policy that is set after this resource, and not before
    - a key of the destination that the service may not use
  fix: Admit the service in the destination's own policy, and make this resource depend on that.

# Words that many services share

- says: >-
    PolicyLengthExceeded|policy (?:size |length |document |text )?(?:would be larger|exceeds|is too
    (?:long|large))
  near: &from_aws (?i)status ?code|request ?id|An error occurred \(|[a-z]:(Put|Set|Create)[a-z]
  example: "PolicyLengthExceededException: Policy size would be larger than allowed. status code: 400"
  vague: true
  cause: policy-too-large
  detail: The policy is over this service's size limit.
  fix: Merge statements, with wildcards or a condition on aws:PrincipalOrgID in place of long lists.
- says: (?:invalid|unsupported|unknown) principal
  near: *from_aws
  example: "Policy contains an unknown principal. (Service: Efs, Status Code: 400)"
  vague: true
  read: malformed:invalid_principal
- says: Invalid policy document|InvalidPolicyDocument|InvalidPolicyException
  near: *from_aws
  example: "BadRequestException: Invalid policy document. Check the syntax. status code: 400"
  vague: true
  read: malformed:malformed_or_principal

# Tools, before they call AWS

- says: >-
    (?P<read_back>reading actual policy document: )?policy size was (?P<size>\d{1,9})\. Policy
    cannot exceed (?P<limit>\d{1,9}) bytes
  example: policy size was 11310. Policy cannot exceed 10240 bytes.
  read: limits:kops_size
- says: '"(?P<field>[\w.\[\]-]{1,100})" \((?P<value>[^()]{0,300})\) is an invalid ARN'
  example: '"role_arn" (api) is an invalid ARN: arn: invalid prefix'
  read: calls:invalid_arn
- says: >-
    "for_each" (?:value depends on resource attributes|(?:map|set) includes (?:keys|values) derived
    from resource attributes)
  example: The "for_each" value depends on resource attributes that cannot be determined until apply
  cause: for-each-unknown
  detail: >-
    The keys of for_each are not known until apply, as with the ARN of a policy in the same plan.
    The plan fails, so nothing was changed and CloudTrail sees nothing.
  fix: >-
    Use a map with fixed keys, and keep the computed ARNs in its values. Or create the policy first
    with -target.
- says: '"count" value depends on resource attributes'
  example: The "count" value depends on resource attributes that cannot be determined until apply
  cause: for-each-unknown
  detail: The count is not known until apply. The plan fails, so nothing was changed.
  fix: Decide it by a plain variable, or create what it depends on first with -target.
- says: found duplicate sid|duplicate Sid \(
  example: "writing IAM Policy Document: duplicate Sid (Read). Remove the Sid or ensure it is unique."
  cause: policy-invalid-sid
  about: unique
  detail: Two statements that aws_iam_policy_document merges have the same Sid.
  fix: Rename one. To replace a statement by its Sid, use override_policy_documents.
- says: >-
    PolicyStatement (?:used in an? [\w-]{1,20} policy )?must specify at least one
    (?:IAM |')?(?P<element>principal|resource|action)
  example: A PolicyStatement used in a resource-based policy must specify at least one IAM principal.
  read: malformed:missing_element
- says: identity-based policy cannot specify any IAM principals
  example: A PolicyStatement used in an identity-based policy cannot specify any IAM principals.
  kind: identity
  cause: policy-prohibited-element
  about: Principal
  detail: A statement with a Principal was added to the permissions of a role, user or group.
  fix: >-
    If it says who may assume the role, put it in the trust policy (assumedBy). If it is for a
    resource, use addToResourcePolicy. Otherwise remove its principals.
- says: Action '(?P<action>[^']{0,200})' is invalid\. An action string consists of
  example: Action 'GetObject' is invalid. An action string consists of a service namespace, a colon
  cause: policy-invalid-action
  about: "{action}"
  detail: CDK refused the action "{action}".
  fix: Write it as service:Action, as in s3:GetObject.
