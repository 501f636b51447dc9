"""Whether a node should be restarted, and whether it is fit for work. Each gives its reason, or None."""

from tablecron_node.supervisor import Supervisor
from tablecron_worker.worker import Worker


def why_unhealthy(node: Supervisor) -> str | None:
    """Only what a restart would mend, which an outage of storage or a full worker is not."""
    stuck = node.deployment.liveness.stuck()
    return f"stuck: {', '.join(stuck)}" if stuck else None


def why_not_ready(node: Supervisor) -> str | None:
    if node.stopping.is_set():
        return "draining"
    for role in (role for one in node.serving for role in one.roles):
        if isinstance(role, Worker) and role.why_not_ready:
            return role.why_not_ready
    if not node.started:
        return "starting"
    if not node.serving:
        return "it serves none of the deployment's accounts"
    return why_unhealthy(node) if any(one.in_touch for one in node.serving) else "storage does not answer"
