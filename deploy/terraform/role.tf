# The role that the service runs as. It can write nothing, beyond deleting the messages it has read.

locals {
  trusts_nothing = var.irsa == null && length(var.trusted_services) + length(var.trusted_principal_arns) == 0
  trusted_arns   = local.trusts_nothing ? ["arn:${local.partition}:iam::${local.account}:root"] : tolist(var.trusted_principal_arns)

  # A role that is named may be a pod's, which brings its session tags along.
  trusted_actions = local.trusts_nothing ? ["sts:AssumeRole"] : ["sts:AssumeRole", "sts:TagSession"]

  # One without resources is left out.
  grants = {
    # The dead-letter queue is read by listing it as a source.
    ReadQueues = {
      actions   = ["sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
      resources = concat(aws_sqs_queue.events[*].arn, aws_sqs_queue.trail[*].arn, [aws_sqs_queue.dead_letters.arn])
    }
    ReadStream = {
      actions   = ["kinesis:DescribeStreamSummary", "kinesis:GetRecords", "kinesis:GetShardIterator", "kinesis:ListShards"]
      resources = aws_kinesis_stream.events[*].arn
    }
    ReadTrailFiles = {
      actions   = ["s3:GetObject"]
      resources = local.has_trail ? [for keys in local.trail_key_patterns : "${local.trail_bucket_arn}/${keys}"] : []
    }
    # For `detector backfill`, and so that S3 calls a missing file missing, not forbidden.
    ListTrailFiles = {
      actions   = ["s3:ListBucket"]
      resources = local.trail_bucket_arn[*]
    }
    DecryptTrailFiles = {
      actions   = ["kms:Decrypt"]
      resources = local.has_trail ? var.trail.kms_key_arn[*] : []
    }
    ReadIam = {
      actions = [
        "iam:GenerateServiceLastAccessedDetails",
        "iam:GetAccountAuthorizationDetails",
        "iam:GetGroupPolicy",
        "iam:GetPolicy",
        "iam:GetPolicyVersion",
        "iam:GetRole",
        "iam:GetRolePolicy",
        "iam:GetServiceLastAccessedDetails",
        "iam:GetUser",
        "iam:GetUserPolicy",
        "iam:ListAttachedGroupPolicies",
        "iam:ListAttachedRolePolicies",
        "iam:ListAttachedUserPolicies",
        "iam:ListGroupPolicies",
        "iam:ListGroupsForUser",
        "iam:ListRolePolicies",
        "iam:ListUserPolicies",
      ]
      resources = var.read_iam && !local.has_members ? ["*"] : []
    }
    # EKS Pod Identity's session tags pass on to each role that is assumed, which takes TagSession.
    AssumeReaderRoles = {
      actions   = ["sts:AssumeRole", "sts:TagSession"]
      resources = var.read_iam && local.has_members ? ["arn:${local.partition}:iam::*:role/${var.reader_role_name}"] : []
    }
    ReadOrganization = {
      actions = [
        "organizations:ListAccountsForParent",
        "organizations:ListOrganizationalUnitsForParent",
        "organizations:ListRoots",
        "organizations:ListTagsForResource",
      ]
      resources = var.read_organization && var.management_account_id == null ? ["*"] : []
    }
    AssumeOrganizationReader = {
      actions   = ["sts:AssumeRole", "sts:TagSession"]
      resources = local.organization_reader_arns
    }
    BackfillFromEventHistory = {
      actions   = ["cloudtrail:LookupEvents"]
      resources = ["*"]
    }
    DoctorChecksTrailNotices = {
      actions   = ["s3:GetBucketNotification", "sns:ListSubscriptionsByTopic"]
      resources = concat(local.trail_bucket_arn[*], local.trail_topic_arn[*])
    }
    DoctorChecksWiring = {
      actions = [
        "cloudtrail:DescribeTrails",
        "cloudtrail:GetEventSelectors",
        "cloudtrail:GetTrailStatus",
        "events:DescribeRule",
        "events:ListEventBuses",
        "events:ListRuleNamesByTarget",
      ]
      resources = ["*"]
    }
  }
}

data "aws_iam_policy_document" "service" {
  dynamic "statement" {
    for_each = { for sid, grant in local.grants : sid => grant if length(grant.resources) > 0 }

    content {
      sid       = statement.key
      actions   = statement.value.actions
      resources = statement.value.resources
    }
  }
}

# The drill's runner trusts what the service's role does, under a service account of its own.
data "aws_iam_policy_document" "trust" {
  for_each = merge(
    { service = { services = var.trusted_services, suffix = "" } },
    { for _ in range(local.drill_count) : "drill" => { services = local.drill_services, suffix = "-drill" } },
  )

  dynamic "statement" {
    for_each = length(local.trusted_arns) > 0 ? [local.trusted_arns] : []

    content {
      actions = local.trusted_actions

      principals {
        type        = "AWS"
        identifiers = statement.value
      }
    }
  }

  dynamic "statement" {
    for_each = each.value.services

    content {
      # EKS Pod Identity tags its sessions.
      actions = ["sts:AssumeRole", "sts:TagSession"]

      principals {
        type        = "Service"
        identifiers = [statement.value]
      }
    }
  }

  dynamic "statement" {
    for_each = var.irsa[*]

    content {
      actions = ["sts:AssumeRoleWithWebIdentity"]

      principals {
        type        = "Federated"
        identifiers = [var.irsa.oidc_provider_arn]
      }

      dynamic "condition" {
        for_each = {
          aud = "sts.amazonaws.com"
          sub = "system:serviceaccount:${var.irsa.namespace}:${var.irsa.service_account}${each.value.suffix}"
        }

        content {
          test     = "StringEquals"
          variable = "${split(":oidc-provider/", var.irsa.oidc_provider_arn)[1]}:${condition.key}"
          values   = [condition.value]
        }
      }
    }
  }
}

resource "aws_iam_role" "service" {
  name               = var.name
  description        = "Reads CloudTrail events for the detector."
  assume_role_policy = data.aws_iam_policy_document.trust["service"].json
  tags               = var.tags
}

resource "aws_iam_role_policy" "service" {
  name   = "read"
  role   = aws_iam_role.service.id
  policy = data.aws_iam_policy_document.service.json
}
