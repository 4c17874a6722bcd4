variable "name" {
  description = "The name of the role and the bus, and the start of every other name."
  type        = string
  default     = "cloudtrail-detector"

  validation {
    condition     = can(regex("^[A-Za-z0-9_-]{1,48}$", var.name))
    error_message = "Use 1 to 48 letters, digits, hyphens and underscores."
  }
}

variable "transport" {
  description = "What carries events to the service: sqs or kinesis."
  type        = string
  default     = "sqs"

  validation {
    condition     = contains(["sqs", "kinesis"], var.transport)
    error_message = "Expected sqs or kinesis."
  }
}

variable "event_pattern" {
  description = "The output of `detector rules pattern --rules DIR`, if you have rules of your own. Give the forwarder template's EventPattern the same."
  type        = string
  default     = null

  validation {
    condition     = var.event_pattern == null || var.event_pattern == "" || can(keys(jsondecode(var.event_pattern)))
    error_message = "Expected the JSON that `detector rules pattern` prints."
  }
}

variable "forward_reads" {
  description = "Also forwards this account and region's successful management reads, so that the service knows which of them work. That is several times as many events; see docs/deploy.md. With `trail`, its files have them already."
  type        = bool
  default     = false
}

variable "deployed_in_iam_region_too" {
  description = "Allows a region other than IAM's. You must then deploy the forwarder template in IAM's region of this account."
  type        = bool
  default     = false
}

variable "organization_id" {
  description = "Every account of this organisation may forward events to the bus."
  type        = string
  default     = null

  validation {
    condition     = var.organization_id == null || can(regex("^o-[a-z0-9]{10,32}$", var.organization_id))
    error_message = "Expected an id such as o-a1b2c3d4e5."
  }
}

variable "member_account_ids" {
  description = "These accounts may forward events to the bus."
  type        = set(string)
  default     = []

  validation {
    condition     = alltrue([for id in var.member_account_ids : can(regex("^[0-9]{12}$", id))])
    error_message = "An account id has 12 digits. Quote it, or a leading zero is lost."
  }
}

variable "read_iam" {
  description = "Lets the service read IAM policies: directly in a single account, and with members through the forwarder template's reader role."
  type        = bool
  default     = false
}

variable "read_organization" {
  description = "Lets the service read accounts, units and tags from AWS Organizations."
  type        = bool
  default     = false
}

variable "management_account_id" {
  description = "Where it reads them, through the forwarder template's reader role. Leave it out if this is the management account or a delegated administrator."
  type        = string
  default     = null

  validation {
    condition     = var.management_account_id == null || can(regex("^[0-9]{12}$", var.management_account_id))
    error_message = "An account id has 12 digits. Quote it, or a leading zero is lost."
  }
}

variable "reader_role_name" {
  description = "The forwarder template's ReaderRoleName."
  type        = string
  default     = "cloudtrail-detector-reader"
}

variable "trail" {
  description = <<-EOT
    An existing trail, whose files are read too. New files are announced by sns_topic_arn, or else
    by the bucket. manage_bucket_notification sets the latter up, and REPLACES every notification
    that the bucket has. prefix is what comes before AWSLogs/; Control Tower's need not be given.
  EOT
  type = object({
    bucket                     = string
    prefix                     = optional(string, "")
    kms_key_arn                = optional(string)
    sns_topic_arn              = optional(string)
    bucket_account_id          = optional(string)
    manage_bucket_notification = optional(bool, false)
  })
  default = null

  validation {
    condition     = try(!(var.trail.manage_bucket_notification && var.trail.sns_topic_arn != null), true)
    error_message = "Choose either sns_topic_arn or manage_bucket_notification."
  }
}

variable "irsa" {
  description = "The Kubernetes service account that may assume the role."
  type = object({
    oidc_provider_arn = string
    namespace         = string
    service_account   = optional(string, "cloudtrail-detector")
  })
  default = null
}

variable "trusted_services" {
  description = "Services that may assume the role, such as ecs-tasks.amazonaws.com or pods.eks.amazonaws.com."
  type        = set(string)
  default     = []
}

variable "trusted_principal_arns" {
  description = "Roles or users that may assume the role. If nothing at all is trusted, this account's IAM policies decide."
  type        = set(string)
  default     = []
}

variable "alarm_actions" {
  description = "SNS topics to tell when the dead-letter queue is not empty."
  type        = list(string)
  default     = []
}

variable "tags" {
  description = "Tags for every resource that takes them."
  type        = map(string)
  default     = {}
}
