"""Fills in the templates. Every value is escaped, and the page loads nothing from anywhere."""

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup

from detector.access.ledger import Ledger
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import SubjectKey, short_name
from detector.correlation.incident import Incident
from detector.report.access import EFFECTS, TAKEN_AWAY, change_sentence, service_account_lines
from detector.report.analysis import read_way_back
from detector.report.decisions import grounds_of, proviso_of
from detector.report.links import way_back_mark
from detector.report.page import prose
from detector.report.page.answers import alike_principals, as_written, diff_of, maker_of
from detector.report.page.listing import listing
from detector.report.page.prose import has_page, history_path, subject_named
from detector.report.page.views import IncidentView
from detector.report.pasted_denial import denial_notes
from detector.report.story import build_story
from detector.report.usage import basis_sentences, call_rows
from detector.util.durations import format_time, period
from detector.util.text import counted, listed, printable

_TEMPLATES = files(__package__) / "templates"
_LINK = Markup('<a class="subject" href="{}">{}</a>')
_STYLE = (_TEMPLATES / "page.css").read_text(encoding="utf-8")
_SCRIPT = (_TEMPLATES / "page.js").read_text(encoding="utf-8")


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src {_hash_source(_STYLE)}; script-src {_hash_source(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'"
)


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def template_names() -> list[str]:
    return _ENVIRONMENT.list_templates(["html"])


def compile_template(name: str) -> None:
    """Compiles a template now. Otherwise it is compiled at its first use."""
    _ENVIRONMENT.get_template(name)


def render_report(
    incidents: Sequence[Incident],
    ledger: Ledger,
    coverage: Iterable[str],
    *,
    whole: bool,
    as_of: str | None,
    account_names: Mapping[str, str],
) -> str:
    """One file that holds every incident: the open ones, then the rest, newest first."""

    def view(incident: Incident) -> IncidentView:
        name, way_back = account_names.get(incident.account or ""), read_way_back(ledger, incident)
        return IncidentView(incident, build_story(incident, name, way_back=way_back))

    in_order = sorted(incidents, key=lambda incident: (not incident.is_open, -incident.started_at))
    return render(
        "report.html",
        incidents=list(map(view, in_order)),
        rules=sorted({incident.rule for incident in incidents}),
        accounts=sorted({incident.account for incident in incidents if incident.account}),
        account_names=account_names,
        as_of=as_of,
        coverage=list(coverage),
        whole=whole,
    )


def _as_text(value: object) -> object:
    """Spells out control and direction characters, which escaping leaves."""
    return printable(value) if type(value) is str else value


@jinja2.pass_context
def _moment(context: Context, time: float | str) -> Markup:
    return prose.moment(time, context.get("now"))


@jinja2.pass_context
def _subject(
    context: Context, name: str, account: str | None, region: str | None = None, text: str = ""
) -> str:
    """A subject, as a link if it has a page. A saved file has no `root`, and so no such links."""
    if not ((root := context.get("root")) and has_page(name)):
        return text or name
    return _LINK.format(root + history_path(name, account, region), printable(text or name))


@jinja2.pass_context
def _prose(context: Context, text: str, subjects: Mapping[str, SubjectKey] | None = None) -> Markup:
    """The text. If it is given `subjects`, each of those is a link, and so is each ARN."""

    def link(words: str) -> str:
        if subjects and (known := subjects.get(words)):
            return _subject(context, known.subject, known.account, known.region, words)
        return _named(context, words, None) if subjects is not None and Arn.parse(words) else words

    return prose.prose(text, context.get("now"), link)


@jinja2.pass_context
def _linked(context: Context, text: str, account: str | None) -> Markup:
    """The text, in which every subject is a link. One that is not an ARN is in `account`."""
    return prose.prose(text, context.get("now"), lambda words: _named(context, words, account))


@jinja2.pass_context
def _named(context: Context, text: str, account: str | None, *, short: bool = False) -> str:
    """An ARN or a name, as a link if it has a page. `short` shows an ARN as `role/api`."""
    if (key := subject_named(text, account)) is None:
        return text
    return _subject(context, key.subject, key.account, key.region, "" if short else text)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.filters.update(
    time=format_time,
    moment=_moment,
    period=period,
    prose=_prose,
    listing=listing,
    sentence=prose.as_sentence,
    linked=_linked,
    named=_named,
    short_name=short_name,
    without_flags=prose.without_flags,
    maker=maker_of,
    diff=diff_of,
    call_rows=call_rows,
    alike_principals=alike_principals,
    grounds=grounds_of,
    proviso=proviso_of,
    basis_sentences=basis_sentences,
    denial_notes=denial_notes,
    service_account_lines=service_account_lines,
    change_sentence=change_sentence,
    counted=counted,
    listed=listed,
    number="{:,}".format,
    as_written=as_written,
)
_ENVIRONMENT.globals.update(
    style=Markup(_STYLE),
    script=Markup(_SCRIPT),
    security_policy=CONTENT_SECURITY_POLICY,
    history_path=history_path,
    has_page=has_page,
    subject=_subject,
    EFFECTS=EFFECTS,
    TAKEN_AWAY=TAKEN_AWAY,
    way_back_mark=way_back_mark,
)
