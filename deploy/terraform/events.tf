# Three rules feed the transport: this account's calls, its heartbeat, and whatever the forwarders
# of other accounts and regions put on the bus. With forward_reads, a fourth adds successful reads.

locals {
  # Most denials are read-only calls, which a rule in any other state never sees.
  with_read_only_calls = "ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS"

  # PutEvents refuses such a source, so the right to put events is no right to forge them.
  sent_by_aws = { source = [{ prefix = "aws." }] }

  pattern = jsondecode(coalesce(var.event_pattern, file("${path.module}/pattern.json")))

  rules = merge(
    {
      calls     = aws_cloudwatch_event_rule.calls
      heartbeat = aws_cloudwatch_event_rule.heartbeat
      forwarded = aws_cloudwatch_event_rule.forwarded
    },
    { for rule in aws_cloudwatch_event_rule.reads : "reads" => rule },
  )
  rule_arns = [for rule in local.rules : rule.arn]
}

resource "aws_cloudwatch_event_rule" "calls" {
  name          = "${var.name}-calls"
  description   = "The CloudTrail events that the detector's rules need."
  state         = local.with_read_only_calls
  event_pattern = jsonencode(merge(local.pattern, local.sent_by_aws))
  tags          = var.tags

  lifecycle {
    precondition {
      condition     = local.region == local.iam_region || var.deployed_in_iam_region_too
      error_message = "IAM events exist only in ${local.iam_region}: a rule in ${local.region} would never see a lost policy. Use a provider in ${local.iam_region}, or deploy the forwarder template there and set deployed_in_iam_region_too."
    }
  }
}

# A rule of its own, so that it works beside any event_pattern and takes none of its characters.
resource "aws_cloudwatch_event_rule" "reads" {
  count = var.forward_reads ? 1 : 0

  name          = "${var.name}-reads"
  description   = "Successful management reads, from which the detector learns which calls work."
  state         = local.with_read_only_calls
  event_pattern = jsonencode(merge(jsondecode(file("${path.module}/reads_pattern.json")), local.sent_by_aws))
  tags          = var.tags
}

resource "aws_cloudwatch_event_rule" "heartbeat" {
  name                = "${var.name}-heartbeat"
  description         = "Shows the detector that events from this account still arrive."
  schedule_expression = "rate(5 minutes)"
  tags                = var.tags
}

resource "aws_cloudwatch_event_bus" "this" {
  name = var.name
  tags = var.tags
}

# The forwarders have already filtered. A second copy of their pattern could only go stale.
resource "aws_cloudwatch_event_rule" "forwarded" {
  name           = "${var.name}-forwarded"
  description    = "CloudTrail events and heartbeats from other accounts and regions."
  event_bus_name = aws_cloudwatch_event_bus.this.name
  state          = local.with_read_only_calls
  tags           = var.tags

  event_pattern = jsonencode(merge(
    { detail-type = [{ suffix = "via CloudTrail" }, "Scheduled Event"] },
    local.sent_by_aws,
  ))
}

resource "aws_cloudwatch_event_target" "this" {
  for_each = local.rules

  rule           = each.value.name
  event_bus_name = each.value.event_bus_name
  target_id      = "detector"
  arn            = local.use_sqs ? aws_sqs_queue.events[0].arn : aws_kinesis_stream.events[0].arn
  role_arn       = one(aws_iam_role.stream_writer[*].arn)

  dead_letter_config {
    arn = aws_sqs_queue.dead_letters.arn
  }
}

data "aws_iam_policy_document" "bus" {
  dynamic "statement" {
    for_each = var.organization_id[*]

    content {
      sid       = "Organization"
      actions   = ["events:PutEvents"]
      resources = [aws_cloudwatch_event_bus.this.arn]

      principals {
        type        = "AWS"
        identifiers = ["*"]
      }
      condition {
        test     = "StringEquals"
        variable = "aws:PrincipalOrgID"
        values   = [statement.value]
      }
    }
  }

  dynamic "statement" {
    for_each = length(var.member_account_ids) > 0 ? [var.member_account_ids] : []

    content {
      sid       = "Members"
      actions   = ["events:PutEvents"]
      resources = [aws_cloudwatch_event_bus.this.arn]

      principals {
        type        = "AWS"
        identifiers = [for id in statement.value : "arn:${local.partition}:iam::${id}:root"]
      }
    }
  }
}

resource "aws_cloudwatch_event_bus_policy" "this" {
  count = local.has_members ? 1 : 0

  event_bus_name = aws_cloudwatch_event_bus.this.name
  policy         = data.aws_iam_policy_document.bus.json
}
