"""Our action types. What they do is in ``workflow``."""

from watcher_preemptible.actions.base import Action
from watcher_preemptible.workflow.delete import Delete
from watcher_preemptible.workflow.move import Migrate
from watcher_preemptible.workflow.notice import Notice
from watcher_preemptible.workflow.resume import Resume
from watcher_preemptible.workflow.shelve import Shelve


class PreemptNotice(Action):
    """Warn the victims of a plan, and wait until their notice has run out or all are ready.

    The action writes two keys into the metadata of each victim that the plan still needs, and sends
    a notification. ``lifecycle:preempt_action`` says what will happen to the server, and
    ``lifecycle:preempt_at`` says when. The field ``delivered`` in the input of the victim's own
    action records what was written.

    - If the server's metadata quota has room for only one key, the action writes the time.
    - If Nova accepts no key, because of that quota or of the server's state, the action tries again
      every few seconds. The server is preempted at the deadline even if it was never warned.
    - If the write fails three times through a fault of Nova's, the server is spared.

    Cancelling the plan withdraws the notices.
    """

    STEP = Notice
    REQUIRED = ("plan_id", "notice_seconds")


class PreemptDelete(Action):
    """Delete a spot server.

    The action uses Nova's force-delete, so neither a lock nor soft delete can keep the server's
    resources in use. It succeeds once Placement no longer has the server's allocation, and fails if
    that takes longer than ``delete_timeout``.

    The action is skipped if the server is gone, is on another host, is now to be shelved instead,
    is no longer a candidate, or is no longer needed by the plan.

    - If ``shutdown_seconds`` is set, or the server has a volume that outlives it, the action can
      first shut the guest down. If the server is then spared, it is started again.
    - A delete can leave the server in ``ERROR``, for example while Neutron is down. The action then
      repeats the delete up to twice, unless somebody has brought the server back meanwhile.
    - If the owner has shelved or deleted the server during its notice, the action waits until that
      has freed the server's resources.

    Input: ``{"resource_id": UUID}``.
    """

    STEP = Delete


class PreemptShelve(Action):
    """Shelve a spot server, and offload it from its host.

    The action offloads the server at once, whatever Nova's ``shelved_offload_time`` is. It succeeds
    once Placement no longer has the server's allocation, and fails if that takes longer than
    ``shelve_timeout``. It is skipped for the same reasons as ``preempt_delete``.

    The snapshot belongs to Watcher's project at first, and the action then hands it over to the
    server's project. An owner who deletes the server before that has to delete the snapshot too.

    - If Nova refuses to shelve the server, the server stays. It is never deleted instead.
    - If the shelve breaks off because Cinder is down, and Cinder is back within ten minutes, the
      action shelves the server again.
    - If a failed shelve leaves the guest powered off, the action reboots it.

    The action neither shelves again nor reboots a server that somebody has restarted, stopped or
    resized since the failure.

    Input: ``{"resource_id": UUID}``.
    """

    STEP = Shelve


class PreemptMigrate(Action):
    """Live-migrate a spot server, so that it need not be preempted.

    The action names the destination but does not force it, so Nova's scheduler checks that host. It
    succeeds once the migration is ``completed`` and has no allocation left on the source host.

    The action is skipped if the server is gone, is on another host, can no longer be moved, or is
    no longer needed by the plan.

    - The action waits while the source or the destination already has ``max_moves_per_host`` moves.
    - If Nova refuses the destination, an audit's action tries the next best host. A boot's action
      fails, and the scheduler decides again.
    - If the migration takes longer than ``move_timeout``, or than half of the time that a request
      has left, the action aborts it and fails. Time in Nova's queue does not count towards
      ``move_timeout``.

    Input: ``{"resource_id": UUID, "destination": HOST}``.
    """

    STEP = Migrate
    REQUIRED = ("resource_id", "destination")


class PreemptResume(Action):
    """Unshelve a server that preemption shelved.

    The action first reads the cloud again. It is skipped if the server no longer fits, would use up
    headroom, or has meanwhile been unshelved and then shelved by its owner.

    Nova normally chooses the host. If the audit's scope or a pool rules out some hosts, the action
    names the hosts that have room one after another, beginning with the server's former host. If
    the unshelve fails, the server is left alone for an hour.

    For a member of a ``together`` group, the action checks that all the members that are still
    shelved fit, and names the host itself. If Nova refuses one member, the actions for the later
    members are skipped. If some members are back by then, they keep running, and the others are
    tried again after 5 minutes.
    """

    STEP = Resume
    REQUIRED = ("resource_id", "audit_id", "action_id")
