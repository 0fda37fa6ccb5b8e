"""The panel's addresses."""

from django.urls import path

from watcher_preemptible.dashboard import dialogs, pool_form, views

urlpatterns = [
    path("", views.IndexView.as_view(), name="index"),
    path("headroom/", views.HeadroomView.as_view(), name="headroom"),
    path("pause/", dialogs.PauseDialog.as_view(), name="pause"),
    path("unpause/", dialogs.UnpauseDialog.as_view(), name="unpause"),
    path("pool/", pool_form.PoolView.as_view(), name="pool"),
    path("<uuid:plan_id>/start/", dialogs.StartDialog.as_view(), name="start"),
    path("<uuid:plan_id>/decline/", dialogs.DeclineDialog.as_view(), name="decline"),
    path("<uuid:plan_id>/stop/", dialogs.StopDialog.as_view(), name="stop"),
]
