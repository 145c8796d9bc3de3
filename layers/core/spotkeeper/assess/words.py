"""A report's parts in words, as `assess`, `doctor` and `drill` all say them."""

from spotkeeper.assess.model.report import Recommendation, WorkloadReport
from spotkeeper.assess.model.terms import Scope
from spotkeeper.values import HOURS_A_MONTH, count


def guesses(workload: WorkloadReport) -> str:
    return f" (guessed: {', '.join(workload.guesses)})" if workload.guesses else ""


def recommendation(each: Recommendation) -> str:
    helped, price = count(each.workloads, "workload"), each.dollars_per_hour
    if not each.standing:
        dollars = f", at ${price:,.2f} an hour" if price else ""
        return (
            f"Or {each.setting} moves pods before the notice, but only when EC2 warns early. "
            f"It costs 1 more node during each move{dollars}"
        )
    lost = "one node" if each.scope is Scope.NODE else "a type and zone"
    dollars = f", about ${price * HOURS_A_MONTH:,.0f} a month on spot" if price else ""
    cost = f"{'up to ' * (each.nodes > 1)}{count(each.nodes, 'spare node')}{dollars}"
    return f"{each.setting} helps {helped} through the loss of {lost}, and costs {cost}"
