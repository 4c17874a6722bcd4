"""The running service: config, ingestion, alert dispatch, metrics and the web server."""
