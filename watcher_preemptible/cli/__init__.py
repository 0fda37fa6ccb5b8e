"""``openstack preemptible ...``: one command a file."""
