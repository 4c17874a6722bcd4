# Trail files come minutes later than EventBridge's events, but they cover every account and region
# and make up for an event that EventBridge dropped. One that arrives both ways counts once.

locals {
  trail_topic_arn  = local.has_trail ? var.trail.sns_topic_arn : null
  trail_bucket_arn = local.has_trail ? "arn:${local.partition}:s3:::${var.trail.bucket}" : null
  trail_prefix     = local.has_trail ? trim(var.trail.prefix, "/") : ""

  # Control Tower's prefix is the organisation's id, which its users never chose. A notification's
  # filter takes no wildcard.
  trail_notified_prefixes = local.trail_prefix == "" ? ["AWSLogs/", "o-"] : ["${local.trail_prefix}/AWSLogs/"]
  trail_key_patterns      = local.trail_prefix == "" ? ["AWSLogs/*", "o-*/AWSLogs/*"] : ["${local.trail_prefix}/AWSLogs/*"]
}

resource "aws_sqs_queue" "trail" {
  count = local.has_trail ? 1 : 0

  name                       = "${var.name}-trail"
  message_retention_seconds  = local.longest_retention_seconds
  visibility_timeout_seconds = 60
  redrive_policy             = local.redrive_policy
  sqs_managed_sse_enabled    = true
  tags                       = var.tags
}

resource "aws_sqs_queue_policy" "trail" {
  count = local.has_trail ? 1 : 0

  queue_url = aws_sqs_queue.trail[0].url
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = local.trail_topic_arn == null ? "s3.amazonaws.com" : "sns.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = aws_sqs_queue.trail[0].arn
      Condition = merge(
        { ArnEquals = { "aws:SourceArn" = coalesce(local.trail_topic_arn, local.trail_bucket_arn) } },
        # A bucket's ARN does not say whose it is.
        local.trail_topic_arn != null ? {} : {
          StringEquals = { "aws:SourceAccount" = coalesce(var.trail.bucket_account_id, local.account) }
        },
      )
    }]
  })
}

resource "aws_sns_topic_subscription" "trail" {
  count = local.trail_topic_arn == null ? 0 : 1

  region               = split(":", local.trail_topic_arn)[3]
  topic_arn            = local.trail_topic_arn
  protocol             = "sqs"
  endpoint             = aws_sqs_queue.trail[0].arn
  raw_message_delivery = true

  depends_on = [aws_sqs_queue_policy.trail]
}

resource "aws_s3_bucket_notification" "trail" {
  count = (local.has_trail ? var.trail.manage_bucket_notification : false) ? 1 : 0

  bucket = var.trail.bucket

  dynamic "queue" {
    for_each = local.trail_notified_prefixes

    content {
      queue_arn     = aws_sqs_queue.trail[0].arn
      events        = ["s3:ObjectCreated:*"]
      filter_prefix = queue.value
      filter_suffix = ".json.gz"
    }
  }

  # S3 tries the queue before it accepts the notification.
  depends_on = [aws_sqs_queue_policy.trail]
}
