"""The API's answers in words, for the commands and the panel alike."""

from watcher_preemptible.clients.calls import Json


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


def outlook(flavor: Json) -> str:
    """Say whether it would boot now."""
    if flavor["refusal"]:
        return f"no: {flavor['refusal'].replace('-', ' ')}"
    return "yes" if flavor["boots_now"] else "unknown"
