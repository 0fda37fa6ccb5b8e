"""``nova-scheduler-preemptible``: Nova's own command, with another manager."""

MANAGER = "watcher_preemptible.scheduler.manager.PreemptibleSchedulerManager"


def main() -> None:
    # This import chooses between threads and eventlet, so it comes before any other.
    from nova.cmd import scheduler  # isort: skip

    from watcher_preemptible.scheduler.nova_compat import hooks

    hooks.use_manager(MANAGER)
    scheduler.main()
