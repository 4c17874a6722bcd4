resource "aws_iam_role_policy" "drops_used" {
  role   = aws_iam_role.plain["drops-used"].name
  name   = "app"
  policy = local.allow.both
}

resource "aws_iam_role_policy" "drops_unused" {
  role   = aws_iam_role.plain["drops-unused"].name
  name   = "app"
  policy = local.allow.both
}

resource "aws_iam_policy" "narrowed" {
  name   = "narrowed"
  policy = local.allow.both
}

resource "aws_iam_role_policy" "to_managed" {
  role   = aws_iam_role.plain["to-managed"].name
  name   = "app"
  policy = local.allow.read
}

resource "aws_iam_role_policy" "unknown_policy" {
  role   = aws_iam_role.plain["unknown-policy"].name
  name   = "app"
  policy = local.allow.read
}

resource "aws_iam_role_policy_attachment" "old_label" {
  role       = aws_iam_role.plain["relabelled"].name
  policy_arn = aws_iam_policy.numbered[0].arn
}

resource "aws_iam_role_policy" "moved_from" {
  role   = aws_iam_role.plain["moved"].name
  name   = "app"
  policy = local.allow.read
}

resource "terraform_data" "version" {
  input = 1
}

resource "aws_iam_role_policy" "same_name" {
  role   = aws_iam_role.plain["same-name"].name
  name   = "app"
  policy = local.allow.read
  lifecycle {
    create_before_destroy = true
    replace_triggered_by  = [terraform_data.version]
  }
}

resource "aws_iam_role_policy" "new_name" {
  role   = aws_iam_role.plain["new-name"].name
  name   = "app"
  policy = local.allow.read
  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_iam_role" "replaced_bare" {
  name               = "replaced-bare"
  path               = "/"
  assume_role_policy = local.trust.ec2
}

resource "aws_iam_role" "replaced_whole" {
  name               = "replaced-whole"
  path               = "/"
  assume_role_policy = local.trust.ec2
}

resource "aws_iam_role" "renamed" {
  name               = "renamed"
  path               = "/"
  assume_role_policy = local.trust.ec2
}

resource "aws_iam_role" "trusting" {
  name               = "trusting"
  path               = "/"
  assume_role_policy = local.trust.both
}

resource "aws_iam_role" "deleted" {
  name               = "deleted"
  path               = "/"
  assume_role_policy = local.trust.ec2
}

resource "aws_iam_role_policy" "deleted" {
  role   = aws_iam_role.deleted.id
  name   = "app"
  policy = local.allow.read
}

resource "aws_iam_role_policy_attachments_exclusive" "swap" {
  role_name   = aws_iam_role.plain["exclusive-swap"].name
  policy_arns = [aws_iam_policy.numbered[0].arn]
}

resource "aws_iam_role_policy_attachment" "full" {
  count      = 10
  role       = aws_iam_role.plain["full"].name
  policy_arn = aws_iam_policy.numbered[count.index].arn
}

resource "aws_iam_role_policy" "forgotten" {
  role   = aws_iam_role.plain["forgotten"].name
  name   = "app"
  policy = local.allow.read
}

resource "aws_iam_role_policy_attachment" "attached_again" {
  role       = aws_iam_role.plain["attached-twice"].name
  policy_arn = aws_iam_policy.numbered[0].arn
}

resource "aws_s3_bucket_policy" "old_label" {
  bucket = "orders"
  policy = data.aws_iam_policy_document.orders.json
}

resource "aws_iam_role_policy" "deferred" {
  role   = aws_iam_role.plain["deferred"].name
  name   = "app"
  policy = local.allow.both
}

resource "aws_iam_role_policy" "encoded" {
  role   = aws_iam_role.plain["encoded"].name
  name   = "app"
  policy = local.allow.read
}
