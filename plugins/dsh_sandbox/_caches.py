"""Package managers' caches. The user's own stay read-only, since what is planted there would later run unconfined.

Each tool is pointed at a private one by its own variable. `XDG_CACHE_HOME` is left alone: moving it would also hide
what is only read from there, such as browsers and models.
"""

import os
from collections.abc import Mapping

from .seam import Policy, within

_USUAL_PLACES = {
    "PIP_CACHE_DIR": "~/.cache/pip",
    "UV_CACHE_DIR": "~/.cache/uv",
    "POETRY_CACHE_DIR": "~/.cache/pypoetry",
    "npm_config_cache": "~/.npm",
    "YARN_CACHE_FOLDER": "~/.cache/yarn",
    "BUN_INSTALL_CACHE_DIR": "~/.bun/install/cache",
    "COMPOSER_CACHE_DIR": "~/.cache/composer",
    "GOCACHE": "~/.cache/go-build",
    "CCACHE_DIR": "~/.cache/ccache",
}
_ONLINE_ONLY = {"GOMODCACHE": "~/go/pkg/mod"}
"""With no network to fill a new one, the user's own is more use even read-only."""


def redirected(env: Mapping[str, str], policy: Policy) -> dict[str, str]:
    """*env* with each cache moved into the scratch folder, unless the user has made it writable where it is."""
    changed = {"UV_LINK_MODE": "copy", **env}  # a hard link cannot cross from one mount to another
    home = env.get("HOME", "~")
    for variable, usual in (_USUAL_PLACES | _ONLINE_ONLY if policy.network else _USUAL_PLACES).items():
        place = env.get(variable) or env.get(variable.upper()) or home + usual.removeprefix("~")
        if os.path.isabs(place) and not within(place, policy.writable):
            changed.pop(variable.upper(), None)  # npm reads either case
            changed[variable] = f"{policy.scratch}/cache/{variable.lower()}"
    return changed
