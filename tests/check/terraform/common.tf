# What the change leaves alone. Each role or user is one case, and is named after it.

provider "aws" {
  region                  = "us-east-1"
  skip_metadata_api_check = true
  s3_use_path_style       = true
}

locals {
  allow = {
    for name, actions in {
      read  = ["s3:GetObject"]
      write = ["s3:PutObject"]
      both  = ["s3:GetObject", "s3:PutObject"]
    } :
    name => jsonencode({
      Version   = "2012-10-17"
      Statement = [{ Effect = "Allow", Action = actions, Resource = "arn:aws:s3:::orders/*" }]
    })
  }
  trust = {
    for name, services in {
      ec2  = ["ec2.amazonaws.com"]
      both = ["ec2.amazonaws.com", "lambda.amazonaws.com"]
    } :
    name => jsonencode({
      Version   = "2012-10-17"
      Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = services } }]
    })
  }
}

resource "aws_iam_role" "plain" {
  for_each = toset([
    "drops-used", "drops-unused", "narrowed-policy", "to-managed", "unknown-policy", "relabelled",
    "moved", "same-name", "new-name", "exclusive", "exclusive-drift", "exclusive-swap", "full",
    "forgotten", "attached-twice", "sweeper", "swept", "deferred", "encoded",
  ])
  name               = each.key
  assume_role_policy = local.trust.ec2
}

resource "aws_iam_policy" "numbered" {
  count  = 21
  name   = "numbered-${count.index}"
  policy = local.allow.read
}

resource "aws_iam_role_policy_attachment" "narrowed_policy" {
  role       = aws_iam_role.plain["narrowed-policy"].name
  policy_arn = aws_iam_policy.narrowed.arn
}

resource "aws_iam_user" "member" {
  name = "member"
}

resource "aws_iam_group" "team" {
  name = "team"
}

resource "aws_iam_user_group_membership" "member" {
  user   = aws_iam_user.member.name
  groups = [aws_iam_group.team.name]
}

resource "aws_iam_group_policy_attachment" "team" {
  group      = aws_iam_group.team.name
  policy_arn = aws_iam_policy.narrowed.arn
}

# The name is known when the role is replaced, so Terraform plans nothing for this.
resource "aws_iam_role_policy" "replaced_bare" {
  role   = aws_iam_role.replaced_bare.name
  name   = "app"
  policy = local.allow.read
}

# The id is not, so this is replaced with its role.
resource "aws_iam_role_policy" "replaced_whole" {
  role   = aws_iam_role.replaced_whole.id
  name   = "app"
  policy = local.allow.read
}

resource "aws_iam_role_policy" "renamed" {
  role   = aws_iam_role.renamed.id
  name   = "app"
  policy = local.allow.read
}

resource "aws_iam_role_policy" "exclusive" {
  role   = aws_iam_role.plain["exclusive"].name
  name   = "app"
  policy = local.allow.read
}

resource "aws_iam_role_policies_exclusive" "drift" {
  role_name    = aws_iam_role.plain["exclusive-drift"].name
  policy_names = []
}

resource "aws_iam_role_policy_attachment" "attached_twice" {
  role       = aws_iam_role.plain["attached-twice"].name
  policy_arn = aws_iam_policy.numbered[0].arn
}

resource "aws_iam_policy_attachment" "sweeper" {
  name       = "sweeper"
  roles      = [aws_iam_role.plain["sweeper"].name]
  policy_arn = aws_iam_policy.swept.arn
}

resource "aws_iam_policy" "swept" {
  name   = "swept"
  policy = local.allow.read
}

data "aws_iam_policy_document" "orders" {
  statement {
    actions   = ["s3:GetObject"]
    resources = ["arn:aws:s3:::orders/*"]
    principals {
      type        = "AWS"
      identifiers = ["arn:aws:iam::444455556666:root"]
    }
  }
}
