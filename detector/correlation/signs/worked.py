"""The sign `worked`: a call that used to work is denied, and the ledger shows no loss.

The cause may be an SCP, an added Deny, a revoked KMS grant, a recreated role, or an edit of a
policy that is older than the trail. It takes a suspect, or else a call in use that keeps failing.
"""

from detector.correlation.denial_case import DenialCase
from detector.correlation.signs import Sign
from detector.rules.schema import RemovalRule


class Worked(Sign[RemovalRule]):
    def blames(self, case: DenialCase) -> bool:
        if case.last_success is None or not case.is_unexplained:
            return False
        return bool(case.suspects) or (
            case.history.is_in_use(case.first_minute)
            and case.is_persistent()
            and case.successes_still_arrive()
            and not case.follows_kms_denial()
        )
