"""What both panels are made of."""
