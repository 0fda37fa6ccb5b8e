"""The panel's addresses."""

from django.urls import path

from watcher_preemptible.dashboard import dialogs, views

urlpatterns = [
    path("", views.IndexView.as_view(), name="index"),
    path("headroom/", views.HeadroomView.as_view(), name="headroom"),
    path("pause/", dialogs.PauseDialog.as_view(), name="pause"),
    path("unpause/", dialogs.UnpauseDialog.as_view(), name="unpause"),
    path("<uuid:plan_id>/start/", dialogs.StartDialog.as_view(), name="start"),
    path("<uuid:plan_id>/decline/", dialogs.DeclineDialog.as_view(), name="decline"),
]
