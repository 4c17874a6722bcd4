data "aws_caller_identity" "this" {}
data "aws_partition" "this" {}
data "aws_region" "this" {}

locals {
  account   = data.aws_caller_identity.this.account_id
  partition = data.aws_partition.this.partition
  region    = data.aws_region.this.region

  iam_region = lookup(
    { aws = "us-east-1", aws-us-gov = "us-gov-west-1", aws-cn = "cn-north-1" },
    local.partition,
    local.region,
  )

  use_sqs     = var.transport == "sqs"
  has_members = var.organization_id != null || length(var.member_account_ids) > 0
  has_trail   = var.trail != null

  organization_reader_arns = [
    for id in var.management_account_id[*] : "arn:${local.partition}:iam::${id}:role/${var.reader_role_name}" if var.read_organization
  ]

  longest_retention_seconds = 14 * 24 * 3600
}
