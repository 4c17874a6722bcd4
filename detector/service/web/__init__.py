"""The HTTP side: probes, metrics, the API and the page."""
