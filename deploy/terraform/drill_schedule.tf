# Runs `detector drill` on a schedule, as one Fargate task for each account.

locals {
  drill_schedule = { for schedule in try(var.drill.schedule[*], []) : "this" => schedule }

  drill_command = flatten([
    for schedule in local.drill_schedule : [
      "drill",
      "--url=${schedule.url}",
      "--timeout=${schedule.timeout}",
      "--role=${local.drill_role_name}",
      "--assume=${local.drill_runner_name}",
    ]
  ])
  # The keys are known before the apply, which this account's id may not be.
  drill_arguments = merge([
    for schedule in local.drill_schedule :
    merge({ here = [] }, { for id in schedule.accounts : id => ["--account=${id}"] })
  ]...)
}

resource "aws_cloudwatch_log_group" "drill" {
  for_each = local.drill_schedule

  name              = "/ecs/${local.drill_role_name}"
  retention_in_days = 90
  tags              = var.tags
}

resource "aws_ecs_task_definition" "drill" {
  for_each = local.drill_schedule

  family                   = local.drill_role_name
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = 256
  memory                   = 512
  task_role_arn            = aws_iam_role.drill_runner[0].arn
  execution_role_arn       = aws_iam_role.drill_starter[each.key].arn
  tags                     = var.tags

  container_definitions = jsonencode([{
    name                   = "drill"
    image                  = each.value.image
    essential              = true
    command                = local.drill_command
    secrets                = [{ name = "DETECTOR_TOKEN", valueFrom = each.value.token_secret_arn }]
    readonlyRootFilesystem = true
    # On SIGTERM it cleans up.
    stopTimeout = 120
    logConfiguration = {
      logDriver = "awslogs"
      options = {
        awslogs-group         = aws_cloudwatch_log_group.drill[each.key].name
        awslogs-region        = local.region
        awslogs-stream-prefix = "drill"
      }
    }
  }])
}

resource "aws_scheduler_schedule" "drill" {
  for_each = local.drill_arguments

  name                = "${substr(var.name, 0, 45)}-drill-${each.key}"
  schedule_expression = var.drill.schedule.expression

  flexible_time_window {
    mode = "OFF"
  }

  target {
    arn      = var.drill.schedule.cluster_arn
    role_arn = aws_iam_role.drill_starter["this"].arn
    input    = jsonencode({ containerOverrides = [{ name = "drill", command = concat(local.drill_command, each.value) }] })

    ecs_parameters {
      task_definition_arn = aws_ecs_task_definition.drill["this"].arn
      launch_type         = "FARGATE"

      network_configuration {
        subnets         = var.drill.schedule.subnet_ids
        security_groups = var.drill.schedule.security_group_ids
      }
    }
  }
}

# Scheduler and ECS use this role to start the task. The container never has its credentials.
resource "aws_iam_role" "drill_starter" {
  for_each = local.drill_schedule

  name        = "${var.name}-drill-starter"
  description = "Starts the task that runs detector drill."
  tags        = var.tags
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = ["ecs-tasks.amazonaws.com", "scheduler.amazonaws.com"] }
      Action    = "sts:AssumeRole"
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }]
  })
}

resource "aws_iam_role_policy" "drill_starter" {
  for_each = local.drill_schedule

  name = "start"
  role = aws_iam_role.drill_starter[each.key].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect    = "Allow"
        Action    = "ecs:RunTask"
        Resource  = aws_ecs_task_definition.drill[each.key].arn
        Condition = { ArnEquals = { "ecs:cluster" = each.value.cluster_arn } }
      },
      {
        Effect    = "Allow"
        Action    = "iam:PassRole"
        Resource  = [aws_iam_role.drill_runner[0].arn, aws_iam_role.drill_starter[each.key].arn]
        Condition = { StringEquals = { "iam:PassedToService" = "ecs-tasks.amazonaws.com" } }
      },
      {
        Effect   = "Allow"
        Action   = ["secretsmanager:GetSecretValue", "ssm:GetParameters"]
        Resource = each.value.token_secret_arn
      },
      {
        Effect   = "Allow"
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = "${aws_cloudwatch_log_group.drill[each.key].arn}:*"
      },
      {
        Effect   = "Allow"
        Action   = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetAuthorizationToken", "ecr:GetDownloadUrlForLayer"]
        Resource = "*"
      },
    ]
  })
}
