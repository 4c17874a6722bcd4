"""What a command asks of a store, or of a running service. Both answer with the same JSON."""

from detector.client.service import ServiceClient
from detector.client.store import StoreClient

Client = ServiceClient | StoreClient
"""Both have the operations of the API, with its JSON. Each raises UserError if it fails."""
