"""Adds the Preemption panel to watcher-dashboard's Optimization group."""

PANEL = "preemption"
PANEL_DASHBOARD = "admin"
PANEL_GROUP = "watcher"
ADD_PANEL = "watcher_preemptible.dashboard.panel.Preemption"
