"""The panel's entry in the menu."""

import horizon


class SpotInstances(horizon.Panel):
    name = "Spot Instances"
    slug = "spot"
    permissions = ("openstack.services.preemptible",)
