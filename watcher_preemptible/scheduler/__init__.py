"""What runs inside Nova. Nothing is imported here, since Nova must patch the process first."""
