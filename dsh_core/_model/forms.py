"""What a row can mount: a `Plugin`, or a dependency-injector container that stands for one."""

from .plugin import Plugin


def is_container(candidate: object) -> bool:
    """Told by name, so that dependency-injector is imported only by those who use it."""
    return isinstance(candidate, type) and any(c.__name__ == "DeclarativeContainer" for c in candidate.__mro__[1:])


def as_plugin(candidate: object) -> Plugin:
    """The plugin that *candidate* is or stands for. Raises `TypeError` if there is none."""
    if isinstance(candidate, Plugin):
        return candidate
    if is_container(candidate):
        from .container import container_plugin

        return container_plugin(candidate)
    label = getattr(candidate, "__name__", None)
    got = f"the {type(candidate).__name__} {label!r}" if label else f"a {type(candidate).__name__}"
    raise TypeError(
        f"Expected a plugin, and got {got}. Decorate a function with @plugin, or name a DeclarativeContainer."
    )
