"""Judges what Watcher did to each server by Nova's records. It shares no code with the plugin."""

import itertools
import json
import math
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timezone

from oslo_utils import timeutils

from tests.soak import scenario

# Nova keeps whole seconds, and a call takes a moment to arrive.
_SLACK_SECONDS = 3
_RESIZE_SECONDS = 30
_NOTICE, _WITHDRAWAL = "preemptible.notice", "preemptible.notice_withdrawn"
# A notice that its applier could not withdraw counts for this long after its end.
_STALE_SECONDS = 60
# The manual's promise: no cycle plans for a reservation's start earlier than this before it.
_LONGEST_NOTICE = max(flavor.notice for flavor in scenario.FLAVORS.values())
_LEAD_SECONDS = _LONGEST_NOTICE + scenario.RESERVED_MARGIN + 2 * scenario.INTERVAL


def seconds(text):
    return timeutils.parse_isotime(text).timestamp()


@dataclass(frozen=True)
class Deed:
    """One of Nova's instance actions."""

    action: str
    at: float
    by_watcher: bool
    request_id: str
    failed: bool


def _renewals(deeds):
    """Yield those from which an age counts anew. The soak's tenants never revert a resize."""
    was_preempted = False
    for deed, following in itertools.pairwise([*deeds, None]):
        if deed.action == "shelve":
            was_preempted = deed.by_watcher
        is_confirmed = following and following.action == "confirmResize"
        is_return = deed.action == "unshelve" and (
            deed.by_watcher or (was_preempted and not deed.failed)
        )
        if is_return or (deed.action == "resize" and is_confirmed):
            yield deed


def _is_about_a_later_life(promise, later_deeds):
    """Return whether it counts a minimum age from an unshelve or a resize among those deeds.

    An answer's ``as_of`` is that of the API's oldest read, so it can be from before a shelve
    although the answer shows the server as it has come back since.
    """
    return any(
        # Nova's database can round a time up, and the API rounds its own down.
        deed.at - 1 <= min(promise.received_at, promise.safe_until - scenario.MIN_AGE)
        for deed in later_deeds
        if deed.action in ("unshelve", "resize")
    )


def _story(promise, eviction, deeds):
    """Return what it takes to find out why a promise was broken."""

    def when(moment):
        return f"{moment - eviction.at:+.1f}"

    def told(deed):
        author = "Watcher" if deed.by_watcher else "another"
        return f"{when(deed.at)} {'failed ' * deed.failed}{deed.action} by {author}"

    evicted_at = datetime.fromtimestamp(eviction.at, timezone.utc).isoformat()
    return (
        f"In seconds from {evicted_at}, its answer came at {when(promise.received_at)}, "
        f"as of {when(promise.as_of)}, and showed {json.dumps(promise.shown)}. "
        f"Nova's deeds: {', '.join(map(told, deeds))}"
    )


class Checker:
    """``earliest`` says when a call that arrived at some moment may have been sent.

    ``said_ready`` has, by server, the times at which its tenant has said that it is ready.
    """

    def __init__(self, cloud, earliest, truces=(), said_ready=None):
        self.cloud = cloud
        self.counts = Counter()
        self.violations = []
        self._earliest = earliest
        (user,) = cloud.admin.keystone.get("/users", name="watcher")["users"]
        self._watcher_id = user["id"]
        self._excluded_project = cloud.users[scenario.EXCLUDED_TENANT].project_id
        self._judged = set()
        self._truces = truces
        self._said_ready = {} if said_ready is None else said_ready
        self._withdrawals = []
        self._ended_early = set()
        self._preemptions = []
        self._evictions = []
        self._deeds_of = {}

    def judge_deleted(self, since):
        """Judge the servers whose story has ended."""
        self._judge([s for s in self._changed(since) if s["status"] == "DELETED"])

    def judge_all(self, since):
        self._judge(self._changed(since))

    def judge_truces(self):
        """A truce is known only once it has ended, so this comes last."""
        self.violations += [
            f"{deed.action} of server {server_id} ({deed.request_id}): {truce.why}"
            for server_id, deed in self._preemptions
            for truce in self._truces
            if truce.began + _SLACK_SECONDS < self._earliest(deed.at) and deed.at + 1 < truce.ended
            if server_id not in truce.past_saving
        ]

    def judge_cancelled_moves(self, hanging, hindered):
        """A move on a fake host is quick unless it hangs. One that we gave up never had its try."""
        for server_id, deed, before in self._evictions:
            ours = [each for each in before if each.by_watcher]
            moves = [each for each in ours if each.action == "live-migration"]
            gave_up = moves and ours[-1].action == "live_migration_cancel"
            # Minutes later, a pool may need it for its headroom.
            soon_after = gave_up and deed.at < ours[-1].at + 120
            if soon_after and server_id not in hanging and not hindered(moves[-1].at, ours[-1].at):
                hosts = self._hosts_of(server_id, deed)
                if not any("qemu" in h for h in hosts):
                    self.violations.append(
                        f"{deed.action} of server {server_id} ({deed.request_id}): "
                        "its move had only waited in Nova's queue"
                    )

    def judge_promises(self, promises):
        """Hold each eviction to all that the tenants' API had said of its server until then."""
        for server_id, deed, before in self._evictions:
            if (server_id, deed) in self._ended_early:
                continue
            # Its owner's resize brings another flavor's terms, and ends with one of these.
            resizes = [each.at for each in before if each.action.lower().endswith("resize")]
            since = max(resizes, default=-math.inf) + _RESIZE_SECONDS
            deeds = self._deeds_of[server_id]
            given = [
                each
                for each in promises.get(server_id, ())
                if since < each.as_of <= deed.at
                if not _is_about_a_later_life(each, deeds[len(before) + 1 :])
            ]
            self.counts["evictions held to a promise"] += any(p.safe_until > p.as_of for p in given)
            longest = max(given, key=lambda each: each.safe_until, default=None)
            if longest and (early := longest.safe_until - deed.at) > 0:
                self.violations.append(
                    f"{deed.action} of server {server_id} ({deed.request_id}): "
                    f"the API had called it safe for {early:.0f} s more. "
                    + _story(longest, deed, deeds)
                )

    def judge_causes(self, inputs_of_actions):
        """Hold each eviction for a request to the hosts' owners, and to its reservation's times.

        Only Watcher's actions tell whom a server went for. Nova tells where and when.
        """
        ordered = [each for each in inputs_of_actions if "done_at" in each and "cause" in each]
        for server_id, deed, _before in self._evictions:
            own = (each for each in ordered if each["resource_id"] == server_id)
            inputs = min(own, key=lambda each: abs(seconds(each["done_at"]) - deed.at), default={})
            is_owned = scenario.owned_host(self.cloud.settings) in self._hosts_of(server_id, deed)
            self.counts["evictions on the owned host"] += is_owned
            self.counts["evictions for the reservation"] += "reserved_at" in inputs
            self.violations += [
                f"{deed.action} of server {server_id} ({deed.request_id}): {wrong}"
                for wrong in self._wrong_cause(deed, inputs, is_owned)
            ]

    def _wrong_cause(self, deed, inputs, is_owned):
        if is_owned and inputs.get("cause") == "request":
            yield "it went for a guest's request, on a host that has an owner"
        if "reserved_at" in inputs:
            start = seconds(inputs["reserved_at"])
            if deed.at + _SLACK_SECONDS < start - _LEAD_SECONDS:
                yield f"it went {start - deed.at:.0f} s before its reservation's start"
            if self._earliest(deed.at) - _SLACK_SECONDS > start + scenario.RESERVED_SECONDS:
                yield "its reservation had ended"

    def deeds(self, server):
        """Return the instance actions, oldest first."""
        return [
            Deed(
                a["action"],
                seconds(a["start_time"]),
                a["user_id"] == self._watcher_id,
                a["request_id"],
                a["message"] == "Error",
            )
            for a in reversed(self.cloud.instance_actions(server["id"]))
        ]

    def _changed(self, since):
        query = {"all_tenants": 1, "changes-since": since.isoformat()}
        return list(self.cloud.admin.nova.pages("/servers/detail", "servers", **query))

    def _judge(self, servers):
        sent = self.cloud.notifications(_NOTICE)
        notices = [each["payload"] for each in sent if each["event_type"] == _NOTICE]
        self._withdrawals = [each["payload"] for each in sent if each["event_type"] == _WITHDRAWAL]
        for server in servers:
            if server["id"] in self._judged:
                continue
            deeds = self._deeds_of[server["id"]] = self.deeds(server)
            own_notices = [notice for notice in notices if notice["resource_id"] == server["id"]]
            found = [
                f"{deed.action} of server {server['id']} ({deed.request_id}): {wrong}"
                for index, deed in enumerate(deeds)
                if deed.by_watcher
                for wrong in self._wrongs(server, deed, deeds[:index], own_notices)
            ]
            self.violations += found
            self._judged.add(server["id"])
            self.counts.update(servers=1, notices=len(own_notices))
            # A delete that stuck is repeated.
            ours = [deed.action for deed in deeds if deed.by_watcher]
            self.counts.update(
                deleted=int("delete" in ours),
                shelved=ours.count("shelve"),
                resumed=ours.count("unshelve"),
            )

    def _wrongs(self, server, deed, before, notices):
        if server["tenant_id"] == self._excluded_project:
            yield "its project is excluded"
        broke_off = [each.action for each in before[-1:] if each.by_watcher and each.failed]
        if deed.action == "unshelve":
            shelves = [each for each in before if each.action == "shelve"]
            last = shelves[-1] if shelves else None
            if not (last and (last.by_watcher or self._was_under_notice(last.at, notices))):
                yield "its owner had shelved it"
        elif deed.action in ("delete", "shelve"):
            if deed.action not in broke_off:  # No truce bars finishing what Nova has taken.
                self._preemptions.append((server["id"], deed))
                self._evictions.append((server["id"], deed, before))
            yield from self._wrong_preemption(server, deed, before, notices)
        elif deed.action == "live-migration":
            self._preemptions.append((server["id"], deed))
            if not self._flavor(server, before).movable:
                yield "its flavor allows no move"
        elif deed.action == "live_migration_cancel":  # It is repeated until the move ends.
            moves = [each for each in before if each.action == "live-migration"]
            if not (moves and moves[-1].by_watcher):
                yield "the move was not ours"
        elif deed.action == "reboot":
            if "shelve" not in broke_off:
                last = [f"{'failed ' * each.failed}{each.action}" for each in before[-3:]]
                yield f"no failed shelve had stopped it, but it followed {', '.join(last)}"
        elif deed.action != "shelveOffload":
            yield "no audit asks for that"

    def _flavor(self, server, before):
        resized = any(each.action == "resize" for each in before)
        return scenario.FLAVORS[
            server["flavor"]["original_name"] if resized else server["description"]
        ]

    def _wrong_preemption(self, server, deed, before, notices):
        flavor = self._flavor(server, before)
        if not flavor.policy:
            yield "it was on-demand"
        elif flavor.policy != deed.action:
            yield f"its policy was {flavor.policy}"

        renewed = [self._earliest(each.at) for each in _renewals(before)]
        born = renewed[-1] - _SLACK_SECONDS if renewed else seconds(server["created"])
        if deed.at - born < scenario.MIN_AGE:
            yield f"it was too young, at {deed.at - born:.0f} s"

        hosts = self._hosts_of(server["id"], deed)
        if outside := hosts.difference(scenario.hosts_in_scope(self.cloud.settings)):
            yield f"it was on {min(outside)}, which is out of scope"

        if self._was_ready(server["id"], deed, notices):
            self._ended_early.add((server["id"], deed))
            self.counts["victims that were ready"] += 1
        elif flavor.notice:
            since = max((d.at for d in before if d.action == "unshelve"), default=0)
            if not any(self._served(n, flavor.notice, since, deed.at) for n in notices):
                yield f"it did not get its notice of {flavor.notice} s"

    def _was_ready(self, server_id, deed, notices):
        """Whether its tenant had said so under a notice that still stood."""
        return any(
            self._stood(notice, said) and self._stood(notice, deed.at)
            for said in self._said_ready.get(server_id, ())
            for notice in notices
            if said <= deed.at + _SLACK_SECONDS
        )

    def _was_under_notice(self, moment, notices):
        return any(self._stood(notice, moment) for notice in notices)

    def _stood(self, notice, moment):
        sent, server_id = seconds(notice["at"]), notice["resource_id"]
        withdrawn = (seconds(w["at"]) for w in self._withdrawals if w["resource_id"] == server_id)
        stale = seconds(notice["preempt_at"]) + _STALE_SECONDS
        end = min([stale, *(at for at in withdrawn if at > sent)])
        return self._earliest(sent) - _SLACK_SECONDS <= moment <= end + _SLACK_SECONDS

    def _hosts_of(self, server_id, deed):
        path = f"/servers/{server_id}/os-instance-actions/{deed.request_id}"
        events = self.cloud.admin.nova.get(path)["instanceAction"]["events"]
        return {event["host"] for event in events if event["event"].startswith("compute_")}

    def _served(self, notice, length, since, until):
        sent = seconds(notice["at"])
        long_enough = self._earliest(sent) + length <= until + _SLACK_SECONDS
        return sent >= since and long_enough and seconds(notice["preempt_at"]) <= until
