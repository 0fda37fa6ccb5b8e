"""The file that operators copy to ``openstack_dashboard/local/enabled``."""
