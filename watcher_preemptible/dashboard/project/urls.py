"""The panel's addresses."""

from django.urls import path

from watcher_preemptible.dashboard.project import rank, views

urlpatterns = [
    path("", views.SpotView.as_view(), name="index"),
    path("<uuid:server_id>/rank/", rank.RankView.as_view(), name="rank"),
]
