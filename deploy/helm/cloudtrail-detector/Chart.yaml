apiVersion: v2
name: cloudtrail-detector
description: Pages you when a failed change leaves an IAM role without its policy, and says how to undo it.
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [aws, cloudtrail, iam, alerting]
