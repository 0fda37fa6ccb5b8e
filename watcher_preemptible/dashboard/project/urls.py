"""The panel's address."""

from django.urls import path

from watcher_preemptible.dashboard.project import views

urlpatterns = [path("", views.SpotView.as_view(), name="index")]
