apiVersion: v2
name: cloudtrail-detector
description: Pages you when a change leaves an IAM role without its access, undoes the loss, and stops it in review.
type: application
version: 0.3.0
appVersion: "0.3.0"
keywords: [aws, cloudtrail, iam, alerting]
