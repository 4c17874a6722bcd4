"""The building blocks of the config file's types."""

from typing import Annotated, ClassVar

from msgspec import Meta, Struct, field

Url = Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")]
Text = Annotated[str, Meta(min_length=1)]
LabelName = Annotated[str, Meta(pattern=r"^[a-zA-Z][a-zA-Z0-9_]*$")]


class Settings(Struct, forbid_unknown_fields=True, kw_only=True, frozen=True):
    SECRETS: ClassVar[tuple[str, ...]] = ()
    """The keys whose values must never reach a log or an error."""

    def secrets(self) -> list[str]:
        values = (getattr(self, key) for key in self.SECRETS)
        lists = (value if type(value) is list else [value] for value in values)
        return [secret for secrets in lists for secret in secrets if secret]


class Named(Settings, tag_field="type", frozen=True, kw_only=True):
    """A source or a receiver. Its name keys its stored state and labels its metrics."""

    given_name: Annotated[str, Meta(pattern=r"^[\w][\w .:/@-]*$", max_length=100)] | None = field(
        default=None, name="name"
    )

    @property
    def name(self) -> str:
        return self.given_name or str(self.__struct_config__.tag)
