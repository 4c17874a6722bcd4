resource "aws_iam_role_policy" "drops_used" {
  role   = aws_iam_role.plain["drops-used"].name
  name   = "app"
  policy = local.allow.write
}

resource "aws_iam_role_policy" "drops_unused" {
  role   = aws_iam_role.plain["drops-unused"].name
  name   = "app"
  policy = local.allow.read
}

resource "aws_iam_policy" "narrowed" {
  name   = "narrowed"
  policy = local.allow.write
}

resource "aws_iam_policy" "to_managed" {
  name   = "to-managed"
  policy = local.allow.both
}

module "attach" {
  source     = "./modules/attach"
  role       = aws_iam_role.plain["to-managed"].name
  policy_arn = aws_iam_policy.to_managed.arn
}

resource "terraform_data" "later" {
  input = local.allow.write
}

resource "aws_iam_role_policy" "unknown_policy" {
  role   = aws_iam_role.plain["unknown-policy"].name
  name   = "app"
  policy = terraform_data.later.output
}

resource "aws_iam_role_policy_attachment" "new_label" {
  role       = aws_iam_role.plain["relabelled"].name
  policy_arn = aws_iam_policy.numbered[0].arn
}

resource "aws_iam_role_policy" "moved_to" {
  role   = aws_iam_role.plain["moved"].name
  name   = "app"
  policy = local.allow.read
}

moved {
  from = aws_iam_role_policy.moved_from
  to   = aws_iam_role_policy.moved_to
}

resource "terraform_data" "version" {
  input = 2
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
  name   = "app-2"
  policy = local.allow.read
  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_iam_role" "replaced_bare" {
  name               = "replaced-bare"
  path               = "/team/"
  assume_role_policy = local.trust.ec2
}

resource "aws_iam_role" "replaced_whole" {
  name               = "replaced-whole"
  path               = "/team/"
  assume_role_policy = local.trust.ec2
}

resource "aws_iam_role" "renamed" {
  name               = "other-name"
  path               = "/"
  assume_role_policy = local.trust.ec2
}

resource "aws_iam_role" "trusting" {
  name               = "trusting"
  path               = "/"
  assume_role_policy = local.trust.ec2
}

resource "aws_iam_role_policies_exclusive" "new" {
  role_name    = aws_iam_role.plain["exclusive"].name
  policy_names = [aws_iam_role_policy.exclusive.name]
}

resource "aws_iam_role_policy_attachments_exclusive" "swap" {
  role_name   = aws_iam_role.plain["exclusive-swap"].name
  policy_arns = [aws_iam_policy.numbered[1].arn]
}

resource "aws_iam_role_policy_attachment" "full" {
  count      = 21
  role       = aws_iam_role.plain["full"].name
  policy_arn = aws_iam_policy.numbered[count.index].arn
}

removed {
  from = aws_iam_role_policy.forgotten
  lifecycle {
    destroy = false
  }
}

resource "aws_s3_bucket_policy" "new_label" {
  bucket = "orders"
  policy = data.aws_iam_policy_document.orders.json
}

data "aws_iam_policy_document" "deferred" {
  statement {
    actions   = ["s3:PutObject"]
    resources = ["arn:aws:s3:::orders/*", "arn:aws:s3:::${terraform_data.later.id}/*"]
  }
  statement {
    actions   = ["iam:GetPolicy"]
    resources = ["*"]
    condition {
      test     = "StringEquals"
      variable = "aws:ResourceTag/id"
      values   = [terraform_data.later.id]
    }
  }
}

resource "aws_iam_role_policy" "deferred" {
  role   = aws_iam_role.plain["deferred"].name
  name   = "app"
  policy = data.aws_iam_policy_document.deferred.json
}

resource "aws_iam_role_policy" "encoded" {
  role = aws_iam_role.plain["encoded"].name
  name = "app"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = "s3:PutObject", Resource = "arn:aws:s3:::${terraform_data.later.id}/*" },
    ]
  })
}
