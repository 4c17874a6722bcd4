# Terraform 1.11.4 made plan.json from this, against moto:
#   terraform apply && terraform plan -out=plan.out -var='regions=["eu-west-1"]'
#   terraform show -json plan.out > plan.json

provider "aws" {
  region                  = "us-east-1"
  skip_metadata_api_check = true
}

variable "regions" {
  description = "Where the accounts under `prod` may work. None means that there is no lock."
  type        = list(string)
  default     = []
}

resource "aws_organizations_organization" "this" {
  enabled_policy_types = ["SERVICE_CONTROL_POLICY"]
}

resource "aws_organizations_organizational_unit" "unit" {
  for_each  = toset(["prod", "labs"])
  name      = each.key
  parent_id = aws_organizations_organization.this.roots[0].id
}

resource "aws_organizations_account" "member" {
  for_each  = { shop = "prod", sandbox = "labs" }
  name      = each.key
  email     = "${each.key}@example.com"
  parent_id = aws_organizations_organizational_unit.unit[each.value].id
}

resource "aws_organizations_policy" "lock" {
  count = length(var.regions) > 0 ? 1 : 0
  name  = "region-lock"
  content = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Deny"
      NotAction = ["iam:*", "organizations:*", "sts:*"]
      Resource  = "*"
      Condition = {
        StringNotEquals = { "aws:RequestedRegion" = var.regions }
        ArnNotLike      = { "aws:PrincipalArn" = "arn:aws:iam::*:role/BreakGlass" }
      }
    }]
  })
}

resource "aws_organizations_policy_attachment" "lock" {
  count     = length(aws_organizations_policy.lock)
  policy_id = aws_organizations_policy.lock[0].id
  target_id = aws_organizations_organizational_unit.unit["prod"].id
}
