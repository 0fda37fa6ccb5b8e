"""Today's cloud, as the minimum ages will see it later."""

from dataclasses import replace

from watcher_preemptible.model.cloud import Cloud, Instance


def aged(cloud: Cloud, seconds: float) -> Cloud:
    """Return a cloud whose spot servers are older by so much, if that is a time to come.

    Its clock stays, or those that are leaving would seem stuck.
    """

    def earlier(moment: float | None) -> float | None:
        return moment and moment - seconds

    def older(instance: Instance) -> Instance:
        return replace(
            instance,
            created=instance.created - seconds,
            launched=earlier(instance.launched),
            resumed=earlier(instance.resumed),
            resized=earlier(instance.resized),
        )

    if seconds <= 0:
        return cloud
    return replace(
        cloud, instances=[older(i) if i.flavor.preemptible else i for i in cloud.instances]
    )
