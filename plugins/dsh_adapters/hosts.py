"""Providers whose address or signature comes from an account: AWS, Vertex AI, Azure and GitHub Copilot."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import anyio
import anyio.to_thread

from dsh_core import Generation
from dsh_credentials.seam import CREDENTIALS, Grant
from dsh_llm.seam import LlmError
from dsh_wire.seam import Http

from . import transport
from .account import Access, Account
from .config import Provider
from .wire import Call, images

_COPILOT_MARGIN = 300
_COPILOT_DIRECT = ("gho_", "github_pat_")
"""Tokens that GitHub does not exchange, such as an OAuth app's. Copilot takes them as they are."""


class SignIn(NamedTuple):
    account: Account
    access: Access
    gen: Generation
    http: Http
    call: Call | None


async def locate(sign_in: SignIn) -> None:
    """Complete the access. Ambient credentials are tried only if it has no key, so a named key never falls back."""
    hosts = {"aws": _aws, "vertex": _vertex, "azure": _azure, "copilot": _copilot}
    await hosts[sign_in.account.vendor.host or ""](sign_in)


async def _azure(sign_in: SignIn) -> None:
    account, access, call = sign_in.account, sign_in.access, sign_in.call
    if not (access.key or account.keyless()):
        raise account.missing()
    access.key_header = "api-key"
    base = access.base_url or os.environ.get("AZURE_OPENAI_BASE_URL")
    if not base and (resource := os.environ.get("AZURE_OPENAI_RESOURCE_NAME")):
        base = f"https://{resource}.openai.azure.com"
    if not base:
        raise LlmError("INVALID_REQUEST", "Set this provider's baseURL, or AZURE_OPENAI_RESOURCE_NAME.")
    access.base_url = re.sub(r"(\.azure\.com)(/openai)?/?$", r"\1/openai/v1", base)
    if call and "/deployments/" in base and "api-version=" not in base:
        raise LlmError("INVALID_REQUEST", "A baseURL that names a deployment must end with ?api-version=VERSION.")


async def _aws(sign_in: SignIn) -> None:
    account, access, call = sign_in.account, sign_in.access, sign_in.call
    settings = account.settings
    arn = call and re.match(r"arn:[\w-]+:bedrock:([a-z0-9-]+):", call.request.model)
    region = arn[1] if arn else settings.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not access.key:
        files = (
            os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
            os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
        )
        credentials, usual_region = await _ambient(account, "aws", _sources("AWS_", *files), _aws_credentials)
        region = region or usual_region

        def sign(url: str, headers: dict[str, str], body: bytes) -> None:
            from botocore.auth import SigV4Auth
            from botocore.awsrequest import AWSRequest

            request = AWSRequest("POST", url, headers, body)
            SigV4Auth(credentials, "bedrock", region or "us-east-1").add_auth(request)
            headers.update(request.headers.items())

        access.sign = sign
        access.secrets += filter(None, (credentials.secret_key, credentials.token))
    access.base_url = access.base_url or f"https://bedrock-runtime.{region or 'us-east-1'}.amazonaws.com"


def _aws_credentials(settings: Provider, session: Any) -> tuple[Any, Any]:
    import botocore.session

    session = session or botocore.session.Session(profile=settings.profile)
    if (credentials := session.get_credentials()) is None:
        raise LookupError("the AWS credential chain has none")
    return session, (credentials.get_frozen_credentials(), session.get_config_variable("region"))


async def _vertex(sign_in: SignIn) -> None:
    account, access, call = sign_in.account, sign_in.access, sign_in.call
    settings = account.settings
    if call and "claude" in call.request.model and not settings.api_key_env:
        access.key = None  # Google's API keys open Gemini only
    if access.key:
        access.base_url = access.base_url or "https://aiplatform.googleapis.com/v1"
        return
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG", "~/.config/gcloud"), "application_default_credentials.json")
    sources = _sources("GOOGLE_", os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", str(gcloud)))
    access.key, usual_project, billed = await _ambient(account, "google", sources, _google_credentials)
    access.key_header = "Authorization"
    if billed:
        access.headers["x-goog-user-project"] = billed
    if access.base_url and "/projects/" in access.base_url:
        return
    if not (project := settings.project or os.environ.get("GOOGLE_CLOUD_PROJECT") or usual_project):
        raise LlmError("INVALID_REQUEST", "Set this provider's project, or GOOGLE_CLOUD_PROJECT.")
    region = quote(settings.region or os.environ.get("GOOGLE_CLOUD_LOCATION") or "global", safe="")
    base = access.base_url or f"https://{vertex_host(region)}/v1"
    access.base_url = f"{base.rstrip('/')}/projects/{quote(project, safe=':')}/locations/{region}"


def vertex_host(region: str) -> str:
    if region == "global":
        return "aiplatform.googleapis.com"
    return (
        f"aiplatform.{region}.rep.googleapis.com" if region in ("us", "eu") else f"{region}-aiplatform.googleapis.com"
    )


def _google_credentials(settings: Provider, found: Any) -> tuple[Any, Any]:
    auth: Any
    import google.auth.transport.requests

    auth = google.auth
    credentials, project = found = found or auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    if not credentials.valid:
        credentials.refresh(auth.transport.requests.Request())
    return found, (credentials.token, project, credentials.quota_project_id)


def _sources(prefix: str, *files: str) -> Hashable:
    """Differs once the user has changed what a credential chain reads."""
    stamps = []
    for file in files:
        with suppress(OSError):
            status = Path(file).expanduser().stat()
            stamps.append((status.st_mtime_ns, status.st_size))
    return (*stamps, *(item for item in os.environ.items() if item[0].startswith(prefix)))


async def _ambient(account: Account, extra: str, sources: Hashable, ask: Callable[[Provider, Any], Any]) -> Any:
    """Ask a vendor's blocking library. *ask* takes its earlier state, and gives its new state and the answer."""
    async with account.signing_in:
        try:
            state = account.sign_in.get(sources)
            state, answer = await anyio.to_thread.run_sync(ask, account.settings, state, abandon_on_cancel=True)
        except ImportError:
            raise account.missing(f"To use the account's own credentials, install 'dsh-py[{extra}]'.") from None
        except Exception as error:
            renew = "aws sso login" if extra == "aws" else "gcloud auth application-default login"
            reason = str(error).partition("\n")[0].rstrip(".")
            raise account.missing(f"The account's own credentials failed too ({reason}). Try `{renew}`.") from error
        account.sign_in = {sources: state}
        return answer


async def _copilot(sign_in: SignIn) -> None:
    account, access, call = sign_in.account, sign_in.access, sign_in.call
    access.headers["Editor-Version"] = "dsh-py/1"
    exchange = partial(_copilot_token, sign_in)
    if access.key:
        async with account.signing_in:
            grant = account.sign_in.get(access.key)
            if not grant or grant["expires"] / 1000 - _COPILOT_MARGIN < time.time():
                grant = await exchange({"refresh": access.key})
                account.sign_in = {access.key: grant}
    elif not (grant := await sign_in.gen[CREDENTIALS].grant("github-copilot", exchange)):
        raise account.missing()
    access.key = token = grant["access"]
    access.key_header = "Authorization"
    proxy = re.search(r"proxy-ep=proxy\.([\w.-]+)", token)
    access.base_url = access.base_url or f"https://api.{proxy[1] if proxy else 'githubcopilot.com'}"
    if call:
        messages = call.request.messages
        access.headers["Openai-Intent"] = "conversation-edits"
        access.headers["X-Initiator"] = "user" if messages and messages[-1].role == "user" else "agent"
        if any(map(images, messages)):
            access.headers["Copilot-Vision-Request"] = "true"


async def _copilot_token(sign_in: SignIn, login: Grant) -> Grant:
    """A short-lived token in exchange for GitHub's, or else GitHub's own: only a few editors' apps may exchange."""
    settings, access, token = sign_in.account.settings, sign_in.access, login["refresh"]
    access.secrets.append(token)
    as_it_is = {**login, "access": token, "expires": int(time.time() + 24 * 3600) * 1000}
    if token.startswith(_COPILOT_DIRECT) and not settings.token_url:
        return as_it_is
    url = settings.token_url or "https://api.github.com/copilot_internal/v2/token"
    headers = {**access.headers, "Accept": "application/json", "Authorization": f"Bearer {token}"}
    try:
        answer = await transport.fetch(sign_in.http, settings, url, headers)
    except LlmError as error:
        if error.status in (403, 404):
            return as_it_is
        raise
    try:
        data = json.loads(answer)
        return {**login, "access": str(data["token"]), "expires": int(data["expires_at"]) * 1000}
    except (ValueError, LookupError, TypeError):
        raise LlmError("AUTH", f"{url} gave no Copilot token.") from None
