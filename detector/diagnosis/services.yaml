# What can deny a call besides the caller's own policies, by the service's prefix in IAM.
# `Service` in denied_request.py describes the keys.

s3:
  calls: (Get|Put|Head|Copy|Delete|List|Restore)(Object|Bucket)\w*|\w+MultipartUploads?|UploadPart\w*
  policy: bucket policy
  suspects:
    - the bucket policy, which may deny the call or not admit the caller
    - calls: GetObject
      is: an object that does not exist, which S3 reports as a denial without s3:ListBucket
    - calls: (Get|Put)Object
      is: the object's KMS key, whose key policy or grants must admit the caller too
    - calls: PutObject
      is: an ACL or an encryption header that the bucket refuses or requires
    - calls: GetObject
      is: an object that another account owns, or a bucket with Requester Pays
    - calls: ListBucket
      is: an Allow on BUCKET/* alone, where listing needs the bucket's own ARN
    - the policy of a VPC endpoint for S3
sqs:
  calls: (Send|Receive|Delete)Message(Batch)?|ChangeMessageVisibility\w*|[GS]etQueue(Url|Attributes)
  policy: queue policy
  suspects:
    - the queue policy, which must admit a service or another account
    - calls: (Send|Receive)Message
      is: the queue's KMS key, whose key policy must admit the caller too
    - a queue URL with the wrong account or region
    - the policy of a VPC endpoint for SQS
sns:
  names: [simplenotificationservice]
  calls: PublishBatch|Subscribe|[GS]etTopicAttributes
  policy: topic policy
  suspects:
    - the topic policy, which must admit a service or another account
    - calls: Publish
      is: the topic's KMS key, whose key policy must admit the caller too
kms:
  names: [keymanagementservice]
  calls: (Re)?Encrypt|Decrypt|GenerateDataKey\w*|DescribeKey
  policy: key policy
  suspects:
    - the key policy, which must admit the caller, or its account for IAM policies to count
    - a grant that was revoked, or was made for an earlier role of the same name
    - a key of another region or account, or an encryption context that a condition does not allow
secretsmanager:
  calls: (Batch)?(Get|Put)SecretValue|DescribeSecret
  policy: secret's resource policy
  suspects:
    - the secret's resource policy, which must admit another account
    - calls: (Get|Put)SecretValue
      is: the secret's KMS key, whose key policy must admit the caller too
    - an Allow whose ARN lacks the six characters that end a secret's, as -?????? matches them
ssm:
  names: [simplesystemsmanagement]
  calls: GetParameters?|GetParametersByPath
  suspects:
    - calls: GetParameter\w*
      is: the KMS key of a SecureString, whose key policy must admit the caller too
ecr:
  calls: BatchGetImage|GetDownloadUrlForLayer|BatchCheckLayerAvailability|\w+LayerUpload|PutImage
  policy: repository policy
  suspects:
    - calls: (?!GetAuthorizationToken)\w+
      is: the repository policy, which must admit another account
    - calls: GetAuthorizationToken
      is: an Allow on a repository, where ecr:GetAuthorizationToken needs the resource *
lambda:
  calls: Invoke
  policy: function's resource policy
  suspects:
    - the function's resource policy, which must admit a service or another account
    - calls: Invoke\w*
      is: an Allow on the function where an alias or version is called, or the other way round
dynamodb:
  names: [dynamodbv2]
  calls: (Batch)?(Get|Put|Update|Delete|Write)Item|Transact(Get|Write)Items
  policy: table's resource policy
  suspects:
    - calls: Query|Scan
      is: an Allow on the table alone, where an index needs TABLE/index/* too
    - the table's resource policy, or its KMS key
    - the policy of a VPC endpoint for DynamoDB
sts:
  names: [securitytoken, securitytokenservice]
  calls: AssumeRole\w*
  policy: role's trust policy
  suspects:
    - the role's trust policy, or a condition in it such as sts:ExternalId
    - a role that does not exist, or not yet
    - a caller that was deleted and created again, which a trust policy saved before does not admit
