"""Our action types. What they do is in ``workflow``."""

from watcher_preemptible.actions.base import Action
from watcher_preemptible.workflow.delete import Delete
from watcher_preemptible.workflow.move import Migrate
from watcher_preemptible.workflow.notice import Notice
from watcher_preemptible.workflow.resume import Resume
from watcher_preemptible.workflow.shelve import Shelve


class PreemptNotice(Action):
    """Warn the victims of a plan, and wait until their notice has run out or all are ready.

    Each victim that the plan still needs gets ``lifecycle:preempt_action`` and
    ``lifecycle:preempt_at`` in its metadata, and a notification goes out. Where only one key fits,
    it is the time. A server that takes none, at its quota or by its state, is tried every few
    seconds and preempted all the same. If Nova itself fails three times, the server is spared. The
    victim's record says what was ``delivered``. Cancelling the plan withdraws the notices.
    """

    STEP = Notice
    REQUIRED = ("plan_id", "notice_seconds")


class PreemptDelete(Action):
    """Delete a spot server.

    The delete is forced, so neither a lock nor Nova's soft delete keeps the allocation. The
    action succeeds once the allocation has left Placement, and fails at ``delete_timeout``. It is
    skipped if the server is gone, has moved, has another policy or is no longer a candidate, or
    if the plan no longer needs it. With ``shutdown_seconds``, or a volume that outlives it, the
    guest is first asked to stop, and started again if it is then spared. A delete that ends in
    ``ERROR``, as it does without Neutron, is repeated twice, unless somebody has brought the server
    back. If its owner has shelved or deleted it under the notice, the action sees that through.

    Input: ``{"resource_id": UUID}``.
    """

    STEP = Delete


class PreemptShelve(Action):
    """Shelve a spot server, and offload it from its host.

    The action succeeds once the allocation has left Placement, whatever Nova's
    ``shelved_offload_time`` is, and fails at ``shelve_timeout``. The snapshot then goes to the
    server's project; an owner who deleted the server sooner has to delete that too. A server that
    Nova refuses to shelve survives: it is never deleted instead. A shelve that loses Cinder is
    finished if that is back within ten minutes. A guest that a failure leaves off is rebooted.
    Neither happens once somebody has restarted, stopped or resized it. The action is skipped for
    the same reasons as ``preempt_delete``.

    Input: ``{"resource_id": UUID}``.
    """

    STEP = Shelve


class PreemptMigrate(Action):
    """Live-migrate a spot server, so that it need not be preempted.

    Nova validates the destination; nothing is forced. The action succeeds once the migration is
    ``completed`` and holds nothing on the source. It waits while either host has
    ``max_moves_per_host`` moves. If Nova refuses the destination, an audit's move goes on to the
    next best host. After ``move_timeout``, or half of a request's remaining time, it aborts the
    migration and fails; that clock starts when Nova's queue lets it begin. It is skipped if the
    server is gone, has moved or cannot be moved, or if the plan no longer needs it.

    Input: ``{"resource_id": UUID, "destination": HOST}``.
    """

    STEP = Migrate
    REQUIRED = ("resource_id", "destination")


class PreemptResume(Action):
    """Unshelve a server that preemption shelved.

    The action decides again for its server, and is skipped if that no longer fits, would eat the
    headroom, or has since been shelved by its owner. Nova chooses the host, unless the audit's
    scope leaves hosts out. Then each one that has room is tried, the former host first. After a
    failure the server is left alone for an hour.

    For a member of a group that goes together, it decides for all that have yet to come back, and
    names the host. If Nova refuses one, the later ones are skipped. Those that are back keep
    running, and the rest is then tried again after 5 minutes.
    """

    STEP = Resume
    REQUIRED = ("resource_id", "audit_id", "action_id")
