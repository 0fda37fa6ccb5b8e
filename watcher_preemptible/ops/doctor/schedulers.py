"""Whether the schedulers' options agree with each other, with the pools and with the flavors."""

import time
from collections.abc import Iterator
from dataclasses import replace

from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.terms import Stance
from watcher_preemptible.ops.doctor.installation import Fault, Installation, NotApplicable, listing
from watcher_preemptible.policy.pools import TERM_NAMES
from watcher_preemptible.records.schedulers import SHARE_KEPT, SchedulerOptions

_SHELVES_SECONDS = 24 * 3600


def at_odds(installation: Installation) -> Iterator[Fault]:
    if not (options := installation.boots.options):
        raise NotApplicable("no nova-scheduler-preemptible has published its options lately")
    yield from _not_alike(installation, options)
    if options.enabled:
        yield from _too_slow(installation, options)
        yield from _overriding(installation)
        yield from _fenced_out(installation, options)


def _not_alike(installation: Installation, options: SchedulerOptions) -> Iterator[Fault]:
    nova, ours = installation.clients.nova, installation.boots.schedulers
    services = nova.listing("/os-services", "services", binary="nova-scheduler")
    up = {each["host"] for each in services if each.get("state") == "up"}
    if stock := up.difference(each.host for each in ours):
        yield Fault(
            f"a stock nova-scheduler runs beside ours, on {listing('host', list(stock))}",
            "Run nova-scheduler-preemptible there, of this release. If it is, read its log.",
        )
    anonymous = replace(options, host="", published=0)
    if others := [s.host for s in ours if replace(s, host="", published=0) != anonymous]:
        yield Fault(
            f"[preemptible] of nova.conf differs between {options.host} and {', '.join(others)}",
            "Make them equal, or a boot's terms depend on which scheduler gets it.",
        )


def _too_slow(installation: Installation, options: SchedulerOptions) -> Iterator[Fault]:
    policy, limit = installation.boots.policy, options.time_limit
    longest = (1 - SHARE_KEPT) * limit
    flavors = installation.clients.nova.flavors().values()
    notices = {f"flavor {f.name}": f.terms.notice or 0 for f in flavors if f.preemptible}
    for host, *_others in policy.groups():
        if (terms := policy.terms_on(host)).stance is Stance.ACTS:
            written = "notice_seconds" in (policy.base.overrides or ())
            giver = None if written else policy.giver(host, "notice_seconds")
            notices[f"pool {giver.name}" if giver else "nova.conf"] = terms.notice_seconds
    for whose, notice in sorted(notices.items()):
        if notice >= longest:
            yield Fault(
                f"{whose} has a notice of {notice} s, so no boot can preempt those servers "
                f"within the scheduler's time_limit of {limit} s",
                f"Shorten it to well under {longest:g} s, or raise time_limit.",
            )
    slowest: dict[str, float] = {}
    for record in installation.records.actions_since(time.time() - _SHELVES_SECONDS):
        inputs = record.inputs
        if record.action == SHELVE and inputs.done_at and not record.unfinished:
            took = (inputs.notice_seconds or 0) + record.updated - inputs.done_at
            slowest[str(inputs.flavor)] = max(took, slowest.get(str(inputs.flavor), 0))
    for flavor, took in sorted(slowest.items()):
        if took >= limit > notices.get(f"flavor {flavor}", 0):
            yield Fault(
                f"shelving a server of flavor {flavor} took {took:.0f} s in the last day, notice "
                f"included, and a boot waits only for the scheduler's time_limit of {limit} s",
                "Raise time_limit, or such a boot fails although its victim goes.",
            )


def _overriding(installation: Installation) -> Iterator[Fault]:
    policy = installation.boots.policy
    written = [name for name in TERM_NAMES if name in (policy.base.overrides or ())]
    for each in policy.pools:
        for name in written if each.parameters else ():
            pooled, own = (
                each.parameters and each.parameters.value_of(name),
                policy.base.value_of(name),
            )
            if pooled != own:
                yield Fault(
                    f"for boots, nova.conf overrides {name} of pool {each.name}: "
                    f"{own}, not {pooled}",
                    f"Take {name} out of [preemptible] in nova.conf, unless that is meant.",
                    is_warning=True,
                )


def _fenced_out(installation: Installation, options: SchedulerOptions) -> Iterator[Fault]:
    boots = installation.boots
    if (inside := boots.fenced_hosts()) is None:
        return
    if not boots.fence:
        yield Fault(
            f"the audit_template {options.audit_template} of nova.conf is missing or cannot be "
            "resolved, so boots preempt nobody",
            "Create or correct it, or take the option out.",
        )
    elif outside := [
        host
        for host in boots.policy.places.nodes.keys() - inside
        if boots.policy.terms_on(host).stance is Stance.ACTS
    ]:
        yield Fault(
            f"boots preempt nobody on {listing('host', outside)}, "
            f"outside the audit_template {options.audit_template} of nova.conf",
            "Widen its scope, or take the option out, unless that is meant.",
            is_warning=True,
        )
