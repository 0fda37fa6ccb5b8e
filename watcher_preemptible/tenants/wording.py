"""The API's answers in words, for the commands and the panel alike."""

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.text import counted
from watcher_preemptible.model.flavor import TOGETHER
from watcher_preemptible.model.rank import RANK_KEY


def advice(server: Json) -> str | None:
    """Say what its owner can do about a shelved server."""
    if not (shelved := server["shelved"]):
        return None
    if shelved["resumes"]:
        return (
            "It was preempted, and comes back by itself when there is room. "
            "If you have replaced it, delete it."
        )
    how = "It was preempted, and does" if shelved["preempted_at"] else "It does"
    return f"{how} not come back by itself. Unshelve it or delete it."


def group_name(server: Json) -> str | None:
    """Return the name of its server group, or else its id. An older service sends no group."""
    group = server.get("group")
    return (group["name"] or group["id"]) if group else None


def remarks(server: Json) -> list[str]:
    """Say what follows from its group, and whether its rank is ignored."""
    said = []
    if (group := server.get("group")) and (others := group["members"] - 1):
        how = "goes together with" if server["terms"]["group"] == TOGETHER else "is kept apart from"
        said.append(f"It {how} {counted(others, 'other server')} of its group.")
    if server.get("rank", 0) is None:
        said.append(f"Its {RANK_KEY} is no number, and is ignored.")
    return said


def outlook(flavor: Json) -> str:
    """Say whether it would boot now."""
    if flavor["refusal"]:
        return f"no: {flavor['refusal'].replace('-', ' ')}"
    return "yes" if flavor["boots_now"] else "unknown"
