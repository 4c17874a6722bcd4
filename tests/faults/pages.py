from tests.support.records import loss, seconds_until_now


def paged(pagerduty):
    """The roles that a trigger has named."""
    triggers = (each["payload"] for each in pagerduty.endpoint.accepted if "payload" in each)
    return {each["component"].removeprefix("role/") for each in triggers}


def loss_now(role):
    """By a caller of its own, so that it is a page of its own."""
    return loss(seconds_until_now() - 2, role=role, by=f"{role}-deployer")


def until_paged(running, pagerduty, role):
    running.until(lambda: role in paged(pagerduty))
