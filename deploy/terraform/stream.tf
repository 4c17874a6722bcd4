# The service needs no order, so the targets keep the default partition key, the event's id, which
# spreads a noisy account over all shards.
resource "aws_kinesis_stream" "events" {
  count = local.use_sqs ? 0 : 1

  name             = var.name
  retention_period = 7 * 24
  encryption_type  = "KMS"
  kms_key_id       = "alias/aws/kinesis"
  tags             = var.tags

  stream_mode_details {
    stream_mode = "ON_DEMAND"
  }
}

resource "aws_iam_role" "stream_writer" {
  count = local.use_sqs ? 0 : 1

  name        = "${var.name}-stream-writer"
  description = "Lets the detector's EventBridge rules write to its stream."
  tags        = var.tags

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "events.amazonaws.com" }
      Action    = "sts:AssumeRole"
      Condition = { ArnEquals = { "aws:SourceArn" = local.rule_arns } }
    }]
  })
}

resource "aws_iam_role_policy" "stream_writer" {
  count = local.use_sqs ? 0 : 1

  name = "write"
  role = aws_iam_role.stream_writer[0].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect   = "Allow"
      Action   = ["kinesis:PutRecord", "kinesis:PutRecords"]
      Resource = aws_kinesis_stream.events[0].arn
    }]
  })
}
