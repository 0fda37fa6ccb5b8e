"""The API's rules for oslo.policy. Whatever they allow, a token shows only its own project."""

from oslo_policy import policy

LISTS = {
    "flavors": "List spot flavors with their terms, price and risk.",
    "servers": "List and show the project's spot servers.",
    "events": "List what was preempted, moved and resumed in the project.",
    "prices": "List the price and risk of every flavor.",
    "quotas": "List the project's use and limits.",
}


def rule_for(kind: str) -> str:
    return f"preemptible:{kind}:list"


def list_rules() -> list[policy.DocumentedRuleDefault]:
    return [
        policy.DocumentedRuleDefault(
            rule_for(kind),
            "role:reader",
            purpose,
            [{"method": "GET", "path": f"/v1/{kind}"}],
            scope_types=["project"],
        )
        for kind, purpose in LISTS.items()
    ]
