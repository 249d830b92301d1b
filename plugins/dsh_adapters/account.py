"""A provider's address and key, and how to speak of its errors without giving the key away."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import anyio

from dsh_core import Generation, command_name
from dsh_credentials.seam import CREDENTIALS
from dsh_llm.seam import LlmError

from .config import Provider, check_url
from .vendors import Vendor

UNMENTIONED = Provider.model_construct()
"""The settings of a vendor that the row does not mention."""

_MAX_MESSAGE = 1000
_PLACEHOLDER = r"\{([A-Z_]+)\}"
_NOTABLE_WAIT = 10
"""Seconds. A shorter wait is no longer than the back-off between retries."""


@dataclass(slots=True, repr=False)
class Access:
    """Where one request goes, and what lets it in."""

    base_url: str
    key_header: str
    key: str | None = None
    key_name: str | None = None
    """The name under which the key was found."""
    headers: dict[str, str] = field(default_factory=dict)
    sign: Callable[[str, dict[str, str], bytes], None] | None = None
    secrets: list[str] = field(default_factory=list)

    def url(self, path: str) -> str:
        base, _, query = self.base_url.partition("?")
        base = base.rstrip("/")
        if path.startswith("/v1/"):
            base = base.removesuffix("/v1")
        if not query:
            return base + path
        return f"{base}{path}{'&' if '?' in path else '?'}{query}"


class Account:
    def __init__(self, name: str, vendor: Vendor, settings: Provider) -> None:
        self.name = name
        self.vendor = vendor
        self.settings = settings
        named = (settings.api_key_env,) if settings.api_key_env else (vendor.key, *vendor.other_keys)
        self.key_names = tuple(filter(None, named))
        self.sign_in: dict[Hashable, Any] = {}
        """What a host's last sign-in left, under what it came from."""

    @cached_property
    def signing_in(self) -> anyio.Lock:
        """Calls take turns to renew `sign_in`."""
        return anyio.Lock()

    def keyless(self) -> bool:
        return self.vendor.local or any(map(_is_secret, self.settings.headers))

    async def configured(self, gen: Generation) -> bool:
        if await self._key(gen):
            variables = () if self.settings.base_url else re.findall(_PLACEHOLDER, self.vendor.base_url)
            return all(map(os.environ.get, variables))
        if self.settings.api_key_env:
            return False
        if self.vendor.host == "copilot":
            return bool(await gen[CREDENTIALS].grant("github-copilot"))
        return self.settings is not UNMENTIONED and (self.keyless() or self.vendor.host in ("aws", "vertex"))

    def access(self, key_header: str) -> Access:
        """An empty `Access`, made first so that `publish` has it whatever fails later."""
        written = (value.split() for name, value in self.settings.headers.items() if _is_secret(name))
        return Access("", self.vendor.key_header or key_header, secrets=[words[-1] for words in written if words])

    async def unlock(self, access: Access, gen: Generation, api: str) -> None:
        """Give *access* the key and the address. A vendor with a `host` may still need either."""
        if found := await self._key(gen):
            access.key_name, access.key = found
        elif self.settings.api_key_env or not (self.vendor.host or self.keyless()):
            raise self.missing()
        access.base_url = self.settings.base_url or self._usual_url(api)

    async def _key(self, gen: Generation) -> tuple[str, str] | None:
        for name in self.key_names:
            if key := await gen[CREDENTIALS].resolve(name):
                return name, key
        return None

    def _usual_url(self, api: str) -> str:
        vendor = self.vendor
        if url := os.environ.get(vendor.url_variable, "").strip():
            try:
                check_url(url)
            except ValueError as error:
                raise LlmError("INVALID_REQUEST", f"{vendor.url_variable} {error}.") from None
            if api == "google-generative-ai" and "/v1" not in url:  # Google's SDK adds the version itself
                return f"{url.rstrip('/')}/v1beta"
            return url
        return re.sub(_PLACEHOLDER, _variable, vendor.urls.get(api, vendor.base_url))

    def headers(self, access: Access, own: Mapping[str, str]) -> dict[str, str]:
        """A request's headers, given its protocol's *own*. The row's beat them, except that betas add up."""
        usual = {"User-Agent": "dsh-py", "Content-Type": "application/json", **self.vendor.headers}
        layers = (usual, own, access.headers, self.settings.headers)
        merged = {name.lower(): value for layer in layers for name, value in layer.items()}
        if key := access.key:
            name = access.key_header.lower()
            merged[name] = f"Bearer {key}" if name.endswith("authorization") else key
        if "anthropic-beta" in own and merged["anthropic-beta"] != own["anthropic-beta"]:
            merged["anthropic-beta"] += f",{own['anthropic-beta']}"
        return merged

    def missing(self, more: str = "") -> LlmError:
        message = f"there is no key in {self.key_names[0]}. Set it, or run `{self._login()}`. {more}"
        return LlmError("MISSING_CREDENTIAL", message.strip())

    def _login(self) -> str:
        # `dsh login` does not see a --patch, and would store the vendor's usual key instead of the one named there.
        named = self.settings.api_key_env
        has_own_variable = named and named != self.vendor.key and named.isupper()
        return f"{command_name()} login {named if has_own_variable else self.name}"

    def publish(self, error: LlmError, access: Access) -> None:
        """Name the provider, take out any key that it quoted back, and say what to do next."""
        text = str(error)
        for secret in (access.key or "", *access.secrets):
            if len(secret) > 5:
                text = text.replace(secret, "[key]")
        text = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", text[:_MAX_MESSAGE])
        if advice := self._advice(error, access):
            text = f"{text.rstrip('. ')}. {advice}"
        error.args = (f"{self.name}: {text}",)

    def _advice(self, error: LlmError, access: Access) -> str:
        if error.code == "AUTH" and error.status != 407:
            return self._after_refusal(access)
        if error.code == "QUOTA_EXCEEDED":
            return "Add credit to this account, or choose another provider with --model."
        if error.code == "UNKNOWN_MODEL":
            can_be_asked = self.vendor.host not in ("aws", "vertex")
            return f"`{command_name()} models --{'ask' if can_be_asked else 'provider'} {self.name}` lists its models."
        if error.retry_after and error.retry_after > _NOTABLE_WAIT:
            return f"Try again in {_duration(error.retry_after)}, or choose another model with --model."
        if error.code == "RATE_LIMIT" and error.status and error.retry_after is None:
            return "It does not say how long the limit lasts. Try again later, or choose another model with --model."
        return ""

    def _after_refusal(self, access: Access) -> str:
        if access.key_name:
            return f"The key in {access.key_name} was refused. To replace it, run `{self._login()}`."
        if self.vendor.host in ("aws", "vertex"):
            renew = "aws sso login" if self.vendor.host == "aws" else "gcloud auth application-default login"
            return f"Check that the account may use this model, or renew its credentials, as with `{renew}`."
        if self.key_names:
            return f"Run `{self._login()}`."
        return f"Check this provider's headers, or name its key with apiKeyEnv and run `{command_name()} login`."


def _variable(placeholder: re.Match[str]) -> str:
    value = os.environ.get(placeholder[1], "").strip()
    if not re.fullmatch(r"[\w-]+", value, re.ASCII):
        raise LlmError("INVALID_REQUEST", f"Set {placeholder[1]} to that id, or give this provider a baseURL.")
    return value


def _is_secret(header: str) -> bool:
    return bool(re.search("authorization|key|token|secret", header, re.IGNORECASE))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    rounded = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
    return f"{rounded} ({seconds:.0f} s)"
