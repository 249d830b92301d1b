"""Providers whose address or signature comes from an account: AWS, Vertex AI, Azure and GitHub Copilot."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
import anyio.to_thread

from dsh_core import Generation
from dsh_credentials.seam import CREDENTIALS, Grant
from dsh_llm.seam import LlmError

from . import transport
from .config import Provider
from .route import Access, HttpRoute
from .wire import Call, images

_COPILOT_MARGIN = 300


async def locate(route: HttpRoute, access: Access, gen: Generation, call: Call | None) -> None:
    """Complete *access*. Ambient credentials are tried only if it has no key, so a named key never falls back."""
    hosts = {"aws": _aws, "vertex": _vertex, "azure": _azure, "copilot": _copilot}
    await hosts[route.vendor.host or ""](route, access, gen, call)


async def _azure(route: HttpRoute, access: Access, gen: Generation, call: Call | None) -> None:
    if not (access.key or route.keyless()):
        raise route.missing()
    access.key_header = "api-key"
    base = access.base_url or os.environ.get("AZURE_OPENAI_BASE_URL")
    if not base and (resource := os.environ.get("AZURE_OPENAI_RESOURCE_NAME")):
        base = f"https://{resource}.openai.azure.com"
    if not base:
        raise LlmError("INVALID_REQUEST", "Set this provider's baseURL, or AZURE_OPENAI_RESOURCE_NAME.")
    access.base_url = re.sub(r"(\.azure\.com)(/openai)?/?$", r"\1/openai/v1", base)
    if call and "/deployments/" in base and "api-version=" not in base:
        raise LlmError("INVALID_REQUEST", "A baseURL that names a deployment must end with ?api-version=VERSION.")


async def _aws(route: HttpRoute, access: Access, gen: Generation, call: Call | None) -> None:
    settings = route.settings
    arn = call and re.match(r"arn:[\w-]+:bedrock:([a-z0-9-]+):", call.request.model)
    region = arn[1] if arn else settings.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not access.key:
        files = (
            os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
            os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
        )
        credentials, usual_region = await _ambient(route, "aws", _sources("AWS_", *files), _aws_credentials)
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


async def _vertex(route: HttpRoute, access: Access, gen: Generation, call: Call | None) -> None:
    settings = route.settings
    if call and "claude" in call.request.model and not settings.api_key_env:
        access.key = None  # Google's API keys open Gemini only
    if access.key:
        access.base_url = access.base_url or "https://aiplatform.googleapis.com/v1"
        return
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG", "~/.config/gcloud"), "application_default_credentials.json")
    sources = _sources("GOOGLE_", os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", str(gcloud)))
    access.key, usual_project, billed = await _ambient(route, "google", sources, _google_credentials)
    access.key_header = "Authorization"
    if billed:
        access.headers["x-goog-user-project"] = billed
    if access.base_url and "/projects/" in access.base_url:
        return
    if not (project := settings.project or os.environ.get("GOOGLE_CLOUD_PROJECT") or usual_project):
        raise LlmError("INVALID_REQUEST", "Set this provider's project, or GOOGLE_CLOUD_PROJECT.")
    region = quote(settings.region or os.environ.get("GOOGLE_CLOUD_LOCATION") or "global", safe="")
    base = access.base_url or f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com/v1"
    access.base_url = f"{base.rstrip('/')}/projects/{quote(project, safe=':')}/locations/{region}"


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


async def _ambient(route: HttpRoute, extra: str, sources: Hashable, ask: Callable[[Provider, Any], Any]) -> Any:
    """Ask a vendor's blocking library. *ask* takes its earlier state, and gives its new state and the answer."""
    async with route.signing_in:
        try:
            state = route.sign_in.get(sources)
            state, answer = await anyio.to_thread.run_sync(ask, route.settings, state, abandon_on_cancel=True)
        except ImportError:
            raise route.missing(f"To use the account's own credentials, install 'dsh-py[{extra}]'.") from None
        except Exception as error:
            raise route.missing(f"The account's own credentials failed too: {error}") from error
        route.sign_in = {sources: state}
        return answer


async def _copilot(route: HttpRoute, access: Access, gen: Generation, call: Call | None) -> None:
    access.headers["Editor-Version"] = "dsh-py/1"

    async def exchange(login: Grant) -> Grant:
        access.secrets.append(login["refresh"])
        url = route.settings.token_url or "https://api.github.com/copilot_internal/v2/token"
        headers = {**access.headers, "Accept": "application/json", "Authorization": f"Bearer {login['refresh']}"}
        async with await transport.send(route.pool, route.settings, url, headers) as response:
            answer = await transport.read(response, 1 << 20)
        try:
            data = json.loads(answer)
            return {**login, "access": str(data["token"]), "expires": int(data["expires_at"]) * 1000}
        except (ValueError, LookupError, TypeError):
            raise LlmError("AUTH", f"{url} gave no Copilot token. Run `dsh login github-copilot`.") from None

    if access.key:
        async with route.signing_in:
            grant = route.sign_in.get(access.key)
            if not grant or grant["expires"] / 1000 - _COPILOT_MARGIN < time.time():
                grant = await exchange({"refresh": access.key})
                route.sign_in = {access.key: grant}
    elif not (grant := await gen[CREDENTIALS].grant("github-copilot", exchange)):
        raise route.missing()
    access.key = token = grant["access"]
    access.key_header = "Authorization"
    proxy = re.search(r"proxy-ep=proxy\.([\w.-]+)", token)
    access.base_url = access.base_url or f"https://api.{proxy[1] if proxy else 'individual.githubcopilot.com'}"
    if call:
        messages = call.request.messages
        access.headers["Openai-Intent"] = "conversation-edits"
        access.headers["X-Initiator"] = "user" if messages and messages[-1].role == "user" else "agent"
        if any(map(images, messages)):
            access.headers["Copilot-Vision-Request"] = "true"
