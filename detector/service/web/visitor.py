from typing import NamedTuple

from aiohttp import web


class Visitor(NamedTuple):
    """Who made a request, as far as the guard could tell."""

    has_token: bool = False
    has_session: bool = False
    form_token: str | None = None
    """Only with `write_token`: what this visitor's forms carry, and another site cannot know."""
    user: str = ""
    """The name that the sign-on proxy gave."""

    @property
    def may_act(self) -> bool:
        return self.form_token is not None


VISITOR = web.RequestKey("visitor", Visitor)
