"""The HTTP side: probes, metrics, the API and the page. All of it is read-only."""
