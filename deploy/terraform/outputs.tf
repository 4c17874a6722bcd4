output "config" {
  description = "The start of the service's config file. Add `receivers`."
  value = yamlencode(merge(
    {
      sources = concat(
        [for queue in aws_sqs_queue.events : { name = "events", type = "sqs", queue_url = queue.url, region = local.region }],
        [for stream in aws_kinesis_stream.events : { name = "events", type = "kinesis", stream = stream.name, region = local.region }],
        [for queue in aws_sqs_queue.trail : { name = "trail", type = "sqs", queue_url = queue.url, region = local.region }],
      )
    },
    var.read_iam ? { iam = local.has_members ? { role = var.reader_role_name } : {} } : {},
    var.read_organization ? { organization = { for arn in local.organization_reader_arns : "role" => arn } } : {},
  ))
}

output "role_arn" {
  description = "The role to run the service as, and the forwarder template's DetectorRoleArn."
  value       = aws_iam_role.service.arn
}

output "bus_arn" {
  description = "The forwarder template's CentralBusArn."
  value       = aws_cloudwatch_event_bus.this.arn
}

output "queue_url" {
  description = "The queue of events, if the transport is sqs."
  value       = one(aws_sqs_queue.events[*].url)
}

output "stream_name" {
  description = "The stream of events, if the transport is kinesis."
  value       = one(aws_kinesis_stream.events[*].name)
}

output "trail_queue_arn" {
  description = "Where the trail's bucket should send its notifications."
  value       = one(aws_sqs_queue.trail[*].arn)
}

output "dead_letter_queue_url" {
  description = "Events that could not be delivered, or that the service never finished with."
  value       = aws_sqs_queue.dead_letters.url
}
