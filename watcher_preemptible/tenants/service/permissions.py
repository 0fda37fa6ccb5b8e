"""The API's rules for oslo.policy."""

from oslo_policy import policy

LISTS = {
    "flavors": "List spot flavors with their terms, price and risk.",
    "servers": "List and show the project's spot servers.",
    "events": "List what was preempted, moved and resumed in the project.",
    "prices": "List the price and risk of every flavor.",
    "offers": "List the zones in which each flavor can run.",
    "quotas": "List the project's use and limits.",
}
ADMIN_ROUTES = {
    "sources": "Show how far the ledger has read the cloud.",
    "cloud": "Show every host and server.",
    "actions": "List the records of all preemptions, moves and resumptions.",
    "boots": "List the boots that waited for room, or were refused.",
    "shelved": "List the servers that preemption has shelved.",
    "report": "Sum up a month, for billing.",
    "runs": "List when each server ran, and with which flavor.",
    "risk": "Show what the measured risk rests on.",
}
OTHER_PROJECTS = "preemptible:other_projects"


def rule_for(kind: str) -> str:
    return f"preemptible:admin:{kind}" if kind in ADMIN_ROUTES else f"preemptible:{kind}:list"


def list_rules() -> list[policy.DocumentedRuleDefault]:
    def rule(name: str, role: str, purpose: str, path: str) -> policy.DocumentedRuleDefault:
        return policy.DocumentedRuleDefault(
            name,
            f"role:{role}",
            purpose,
            [{"method": "GET", "path": path}],
            scope_types=["project"],
        )

    others = "See another project's lists, or those of all. Otherwise a token shows only its own."
    return [
        *(rule(rule_for(k), "reader", purpose, f"/v1/{k}") for k, purpose in LISTS.items()),
        *(rule(rule_for(k), "admin", why, f"/v1/admin/{k}") for k, why in ADMIN_ROUTES.items()),
        rule(OTHER_PROJECTS, "admin", others, "/v1/servers?project_id={id}"),
    ]
