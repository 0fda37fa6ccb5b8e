"""Refuses to guess a region. Left to itself, keystoneauth takes the catalog's first."""

from typing import Any

from keystoneauth1.adapter import Adapter
from keystoneauth1.identity.base import BaseIdentityPlugin

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.text import plain

CLIENT_OPTION = "OS_REGION_NAME, or region_name in clouds.yaml"


class RegionUnset(CloudUnreadable):
    """The catalog has a service in several regions, and none was chosen."""


class RegionalAdapter(Adapter):
    """``region_option`` tells a person where to name the region."""

    def __init__(self, region_option: str, **options: Any) -> None:
        super().__init__(**options)
        self._region_option = region_option

    def check_region(self) -> None:
        """Ask at every call, since each new token brings a new catalog."""
        auth, chosen = self.session.auth, self.region_name or self.endpoint_override
        # All regions of a catalog share its Keystone.
        if chosen or self.service_type == "identity" or not isinstance(auth, BaseIdentityPlugin):
            return
        found = auth.get_access(self.session).service_catalog.get_endpoint_data_list(
            service_type=self.service_type, interface=self.interface
        )
        if len(regions := {str(each.region_name) for each in found}) > 1:
            raise RegionUnset(
                f"set {self._region_option}: the catalog has {self.service_type} in several "
                f"regions ({plain(', '.join(sorted(regions)), 80)})"
            )

    def request(self, url: str, method: str, **options: Any) -> Any:
        self.check_region()
        return super().request(url, method, **options)

    def get_endpoint(self, *arguments: Any, **options: Any) -> str | None:
        self.check_region()
        return super().get_endpoint(*arguments, **options)

    def get_endpoint_data(self, *arguments: Any, **options: Any) -> Any:
        self.check_region()
        return super().get_endpoint_data(*arguments, **options)
