"""The panel's entry in the menu."""

import horizon


class Preemption(horizon.Panel):
    name = "Preemption"
    slug = "preemption"
    permissions = ("openstack.services.infra-optim",)
    policy_rules = (("compute", "context_is_admin"),)
