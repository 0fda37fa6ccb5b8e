"""The panel's addresses."""

from django.urls import path

from watcher_preemptible.dashboard import views

urlpatterns = [
    path("", views.IndexView.as_view(), name="index"),
    path("headroom/", views.HeadroomView.as_view(), name="headroom"),
    path("<uuid:plan_id>/start/", views.StartView.as_view(), name="start"),
]
