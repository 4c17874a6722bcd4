"""From what a tool printed to the causes of its errors."""
