"""Sends a notification from a command, on the bus that a service's configuration file names."""

import socket

import oslo_messaging as messaging
from oslo_config import cfg

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.text import plain

SPARES_LOW = "preemptible.spares_low"


class Notifier:
    def __init__(self, config_file: str) -> None:
        conf = cfg.ConfigOpts()
        try:
            conf(["--config-file", config_file], default_config_dirs=[])
            transport = messaging.get_notification_transport(conf)
        except (cfg.Error, messaging.MessagingException, OSError, UnicodeError) as error:
            raise InvalidFile(f"{config_file}: {plain(str(error), 200)}") from None
        self._notifier = messaging.Notifier(
            transport, f"preemptible.{socket.gethostname()}", retry=1
        )
        if not (conf.oslo_messaging_notifications.driver and self._notifier.is_enabled()):
            raise InvalidFile(f"{config_file}: [oslo_messaging_notifications] sets no driver")

    def warn(self, event_type: str, payload: Json) -> None:
        self._notifier.warn({}, event_type, payload)
