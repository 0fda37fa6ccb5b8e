"""Which releases of Nova the scheduler is known to work with, and where they differ."""

from importlib import metadata

TESTED = range(32, 35)


def warning() -> str | None:
    """Return what to say at start-up about this release, if anything."""
    version = metadata.version("nova")
    if int(version.split(".")[0]) in TESTED:
        return None
    return (
        f"nova-scheduler-preemptible is untested on Nova {version}; "
        f"it is tested on releases {TESTED[0]} to {TESTED[-1]}"
    )
