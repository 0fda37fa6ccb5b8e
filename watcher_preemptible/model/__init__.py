"""What is: the cloud, its flavors, and requests for room."""
