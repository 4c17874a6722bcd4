"""What a command asks of a store, or of a running service. Both answer with the same JSON."""

from detector.client.service import ServiceClient
from detector.client.store import StoreClient

Client = ServiceClient | StoreClient
"""Either client. Both have the API's operations, which raise UserError if they fail."""
