"""`detector doctor`: finds the mistakes in a set-up that would leave the service silent."""
