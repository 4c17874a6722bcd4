"""`detector explain`: finds the causes of the errors in what a tool printed."""
