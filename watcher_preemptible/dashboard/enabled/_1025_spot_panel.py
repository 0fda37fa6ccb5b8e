"""Adds the Spot Instances panel to Project > Compute."""

PANEL = "spot"
PANEL_DASHBOARD = "project"
PANEL_GROUP = "compute"
ADD_PANEL = "watcher_preemptible.dashboard.project.panel.SpotInstances"
