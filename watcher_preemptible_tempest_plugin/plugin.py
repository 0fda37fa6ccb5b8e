"""What Tempest loads."""

from pathlib import Path

from oslo_config import cfg
from tempest.test_discover import plugins

_AVAILABLE = cfg.BoolOpt(
    "watcher_preemptible",
    default=False,
    help="Whether Watcher has the watcher-preemptible plugin.",
)


class PreemptibleTempestPlugin(plugins.TempestPlugin):
    def load_tests(self) -> tuple[str, str]:
        package = Path(__file__).resolve().parent
        return str(package / "tests"), str(package.parent)

    def register_opts(self, conf: cfg.ConfigOpts) -> None:
        conf.register_opt(_AVAILABLE, group="service_available")

    def get_opt_lists(self) -> list[tuple[str, list[cfg.Opt]]]:
        return [("service_available", [_AVAILABLE])]
