"""What runs inside the services' processes: a module for each project, with a ``start()``."""
