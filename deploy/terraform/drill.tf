# The role that `detector drill` loses a policy on, and the role to run it as.

variable "drill" {
  description = <<-EOT
    Set it to {} for the roles of `detector drill`. They are all that the Helm chart needs. With
    `schedule`, a Fargate task runs the drill too: here, and in the member `accounts`.
  EOT
  type = object({
    schedule = optional(object({
      image              = string
      url                = string
      token_secret_arn   = string
      cluster_arn        = string
      subnet_ids         = set(string)
      security_group_ids = set(string)
      expression         = optional(string, "cron(17 9 * * ? *)")
      timeout            = optional(string, "10m")
      accounts           = optional(set(string), [])
    }))
  })
  default = null
}

locals {
  drill_count       = var.drill == null ? 0 : 1
  drill_role_name   = "${var.name}-drill"
  drill_runner_name = "${var.name}-drill-runner"
  drill_services    = setunion(var.trusted_services, [for _ in local.drill_schedule : "ecs-tasks.amazonaws.com"])
}

# The drill writes its policy. Since nothing can assume it, no policy on it gives anyone anything.
resource "aws_iam_role" "drill" {
  count = local.drill_count

  name                  = local.drill_role_name
  description           = "Kept for detector drill. Nothing can assume it."
  force_detach_policies = true
  tags                  = var.tags
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Deny", Principal = { AWS = "*" }, Action = "sts:AssumeRole" }]
  })
}

data "aws_iam_policy_document" "drill_runner" {
  count = local.drill_count

  # Not CreateRole or UpdateAssumeRolePolicy, with which it could make itself an administrator.
  statement {
    sid = "Drill"
    actions = [
      "iam:DeleteRolePolicy",
      "iam:GetRole",
      "iam:GetRolePolicy",
      "iam:ListAttachedRolePolicies",
      "iam:ListRolePolicies",
      "iam:PutRolePolicy",
    ]
    resources = aws_iam_role.drill[*].arn
  }

  dynamic "statement" {
    for_each = local.has_members ? [true] : []

    content {
      sid       = "DrillInMembers"
      actions   = ["sts:AssumeRole", "sts:TagSession"]
      resources = ["arn:${local.partition}:iam::*:role/${local.drill_runner_name}"]
    }
  }
}

resource "aws_iam_role" "drill_runner" {
  count = local.drill_count

  name               = local.drill_runner_name
  description        = "Runs detector drill, and can change no role but the one kept for that."
  assume_role_policy = data.aws_iam_policy_document.trust["drill"].json
  tags               = var.tags
}

resource "aws_iam_role_policy" "drill_runner" {
  count = local.drill_count

  name   = "drill"
  role   = aws_iam_role.drill_runner[0].id
  policy = data.aws_iam_policy_document.drill_runner[0].json
}

output "drill_runner_arn" {
  description = "The role to run `detector drill` as, and the drill template's RunnerRoleArn."
  value       = one(aws_iam_role.drill_runner[*].arn)
}
