"""The subjects that an incident's sentences name, so that a page can link each to its own."""

from collections.abc import Iterator

from detector.access.service_accounts import SERVICE_ACCOUNT
from detector.cloudtrail.subjects import SubjectKey, short_name
from detector.correlation.incident import Incident
from detector.correlation.titles import denied_caller
from detector.report.page.prose import subject_named
from detector.report.timeline import events_of
from detector.report.trust import trusted_by
from detector.util.grouping import grouped

_MOST_HOLDERS = 10  # A sentence counts the rest.


def subjects_in(incident: Incident) -> dict[str, SubjectKey]:
    """Each subject under the words that name it, such as `role/ci` and `ci`.

    Words that could mean two subjects, or an inline policy too, are left out.
    """
    found = grouped(
        (words, subject_named(name, account)) for words, name, account in set(_namings(incident))
    )
    known = {words: keys[0] for words, keys in found.items() if keys[0] and len(set(keys)) == 1}
    own = SubjectKey.of(incident.account, incident.subject, incident.region)
    return known | {incident.subject: own._replace(subject=incident.subject)}


def _namings(incident: Incident) -> Iterator[tuple[str, str, str | None]]:
    """The words in a sentence, the ARN or subject that they stand for, and its account."""
    events = [found.event for found in events_of(incident)]
    events += (suspect.event for suspect in incident.suspects)
    callers = [*incident.callers, incident.resolved_by, *(event.caller for event in events)]
    for name in filter(None, [*callers, *incident.removed]):
        yield short_name(name), name, incident.account
        if key := subject_named(name, incident.account):
            yield key.subject, name, incident.account
    for suspect in incident.suspects:
        yield from ((name, name, suspect.account) for name in (suspect.subject, *suspect.others))
    for call in incident.calls.values():
        denied = call.latest
        name = denied.use.sub or denied.denial.principal or denied.subject
        yield denied_caller(denied).partition(" of account ")[0], name, incident.account
    roles = (role.old, role.new) if (role := incident.replacement) else ()
    for name in (*incident.holders[:_MOST_HOLDERS], *roles):
        yield name, name, incident.account
    for trusted in (*trusted_by(incident.trust), *trusted_by(incident.trust_now)):
        if (name := trusted.removeprefix("service account ")) != trusted:
            yield name, SERVICE_ACCOUNT + name, incident.account
